"""Gestures, as rotations of the fingers' bones.

All is for the left hand, in its own axes: X to the pinky's side, Y along the fingers, Z out of the palm.
Angles are degrees from a flat hand with its fingers parallel.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from hand_bench.render.body import get_body
from hand_bench.render.geometry import X, Y, Z, make_basis, make_rotation, normalize, vector
from hand_bench.render.random import Random


class Gesture(NamedTuple):
    fingers: str
    """Index to pinky: Straight, Curled, Relaxed, Half closed, O (meets the thumb), W (claw), Bent at the
    knuckle, Pinching, Free, or a key of `_CHOICES`."""
    spread: tuple[float, float]
    thumb: str
    facing: str
    """The ways in which people show it to a camera; see `pose.py`."""
    shown: float
    """Its sampling weight for a hand shown to the camera."""
    casual: float
    """Its weight for any other hand. Both are for version 1; `streams.py` has the later weights."""


GESTURES = {
    "open": Gesture("SSSS", (0.45, 1.1), "out", "palm palm palm back any", 10, 7),
    "stop": Gesture("SSSS", (-0.15, 0.2), "beside", "palm palm palm back back any", 9, 3),
    "four": Gesture("SSSS", (0.3, 1.1), "across", "palm palm palm back", 5, 0.5),
    "three": Gesture("SSSC", (0.4, 1.2), "over", "palm palm palm back", 5, 0.5),
    "three with thumb": Gesture("SSCC", (0.6, 1.4), "out", "palm palm palm back", 4, 0.5),
    "peace": Gesture("SSCC", (0.8, 1.6), "over", "palm palm palm back back", 8, 1),
    "two together": Gesture("SSCC", (-0.3, 0.05), "over", "palm back", 7, 0.5),
    "one": Gesture("SCCC", (0, 0.6), "over", "palm palm palm back any", 6, 2),
    "hush": Gesture("SCCC", (0, 0.4), "over", "lips", 3, 0),
    "gun": Gesture("SCCC", (0, 0.6), "out", "palm back thumb_up any", 2, 1),
    "fist": Gesture("CCCC", (0, 0.1), "over", "palm palm back any", 5, 7),
    "like": Gesture("CCCC", (0, 0.1), "up", "thumb_up", 4, 1),
    "dislike": Gesture("CCCC", (0, 0.1), "up", "thumb_down", 3.5, 0),
    "call": Gesture("CCCS", (1.0, 1.7), "up", "thumb_up thumb_up back palm", 4, 0.5),
    "rock": Gesture("SCCS", (0.2, 0.9), "over", "palm palm palm back", 4, 0.5),
    "love": Gesture("SCCS", (0.3, 1.0), "out", "palm palm back", 1, 0.3),
    "ok": Gesture("OSSS", (0.5, 1.2), "touch", "palm palm edge", 5, 1),
    "pinch": Gesture("OHHH", (0, 0.6), "touch", "palm edge any", 1.5, 3),
    "claw": Gesture("WWWW", (0.3, 1.1), "loose", "palm any", 1, 5),
    "relaxed": Gesture("RRRR", (0, 0.8), "loose", "palm back any any", 3, 36),
    "half closed": Gesture("HHHH", (0, 0.4), "loose", "any", 1, 14),
    "holding": Gesture("HHHH", (0, 0.4), "loose", "thumb_up back any", 2, 4),
    "random": Gesture("????", (0, 1.1), "loose", "palm back any", 5, 9),
    "free": Gesture("FFFF", (-0.2, 1.3), "any", "palm back edge any", 0, 0),
    "counting": Gesture("####", (0.3, 1.4), "over", "palm palm palm back", 0, 0),
    "loop": Gesture("oooo", (0.4, 1.2), "touch", "palm palm edge any", 0, 0),
    "caliper": Gesture("~CCC", (0, 0.5), "loose", "edge back palm any", 0, 0),
    "bent": Gesture("BBBB", (-0.1, 0.5), "loose", "edge palm back any", 0, 0),
    "open pinch": Gesture("Pccc", (0, 0.5), "oppose", "edge back palm any", 0, 0),
    "grasp": Gesture("PPPP", (-0.2, 0.9), "oppose", "edge back palm any", 0, 0),
    "pointing": Gesture("~pCC", (-0.4, 0.8), "over", "forward forward palm any", 0, 0),
    "mixed": Gesture("****", (-0.3, 1.5), "any", "palm back edge any", 0, 0),
}
_CHOICES = {
    "?": "SSCRHW",
    "#": "SSSCC",
    "~": "SRHWB",
    "o": "SSSSR",
    "c": "CCCCH",
    "p": "CCSR",
    "*": "SSCCBWHF",
}

# The minimum and maximum flexion at the knuckle and at the middle joint.
_FLEXION = {
    "S": ((-8, 12), (-3, 9)),
    "C": ((72, 94), (92, 106)),
    "R": ((0, 34), (5, 44)),
    "H": ((25, 58), (42, 78)),
    "O": ((44, 60), (54, 70)),
    "W": ((-12, 20), (30, 75)),
    "B": ((35, 80), (0, 22)),
    "P": ((0, 58), (8, 68)),
    "F": ((-12, 85), (-3, 100)),
}
_CLOSED = np.array([-2.0, 0, 1.5, 4])
_FAN = np.array([15.0, 1, -12, -30])
_CONVERGE = make_rotation(Y, np.array([5.0, 0, -6, -13]))  # curled fingers point at the ball of the thumb

# The minimum and maximum of: swing away from the index, lift off the palm's plane, flexion of the two joints.
_THUMBS = {
    "out": ((48, 78), (4, 26), (-28, -4), (-35, 0)),
    "up": ((62, 84), (8, 28), (-30, -10), (-45, -8)),
    "beside": ((17, 32), (6, 22), (-12, 4), (-25, 0)),
    "loose": ((22, 58), (12, 44), (-16, 12), (-20, 25)),
    "any": ((-35, 50), (25, 66), (-15, 45), (-15, 55)),
}


class Hand(NamedTuple):
    rotations: np.ndarray
    """5 x 3 rotations of the finger bones relative to the wrist, in the body's axes."""
    points: np.ndarray
    """The 21 keypoints in the hand's axes."""


class _Rig:
    def __init__(self) -> None:
        body = get_body()
        joints = body.hand_joints[1:].reshape(5, 4, 3)
        bones = body.keypoints[0, 1:].reshape(5, 4)
        segments, pads = np.diff(joints, axis=1), body.frames[bones[:, :3], :, 2] @ body.hand_frame
        self.bases, self.lengths = joints[:, :1], np.linalg.norm(segments, axis=2, keepdims=True)
        self.rest = np.array([make_basis(segments[i], pads[i]) for i in np.ndindex(5, 3)]).reshape(5, 3, 3, 3)
        self.from_rest = (body.hand_frame @ self.rest).swapaxes(2, 3)
        x, y, z = joints[0, 2] - joints[0, 0]
        swing, lift = np.degrees([np.arctan2(-x, y), np.arctan2(z, np.hypot(x, y))])
        self.thumb_rest = (make_rotation(Z, swing) @ make_rotation(X, lift)).T @ self.rest[0]
        low, high = np.transpose(_THUMBS["any"])
        self.thumbs = self.get_thumb_axes(np.random.default_rng(0).uniform(low, high, (1500, 4)))
        self.thumb_points = self.bases[0] + np.cumsum(self.thumbs[..., 1] * self.lengths[0], 1)

    def get_thumb_axes(self, angles: np.ndarray) -> np.ndarray:
        """The axes of the thumb's three bones. It rolls to face the fingers as it crosses the palm."""
        swing, lift, middle, last = angles.T
        roll = 0.25 * (46 - swing) + 0.4 * (lift - 36)
        base = make_rotation(Z, swing) @ make_rotation(X, lift) @ make_rotation(Y, roll)
        first, second, third = self.thumb_rest
        proximal = base @ second @ make_rotation(X, middle)
        return np.stack([base @ first, proximal, proximal @ second.T @ third @ make_rotation(X, last)], -3)

    def find_nearest_thumb(self, target: np.ndarray, fingers: np.ndarray) -> np.ndarray:
        """The thumb whose tip comes nearest to a point without passing through the fingers."""
        distances = np.linalg.norm(self.thumb_points[:, 2] - target, axis=1)
        near = np.argpartition(distances, 40)[:40]
        thumbs = self.thumb_points[near]
        probes = np.concatenate([thumbs[:, 1:], (thumbs[:, 1:] + thumbs[:, :2]) / 2], 1)
        penetration = (0.014 - _compute_clearance(probes, fingers)).clip(0)
        return self.thumbs[near[np.argmin(distances[near] + 2 * penetration)]]


_get_rig = cache(_Rig)


def _compute_clearance(probes: np.ndarray, fingers: np.ndarray) -> np.ndarray:
    """For each set of probes, the least distance to the fingers' axes."""
    axes = np.concatenate([fingers, (fingers[:, 1:] + fingers[:, :-1]) / 2], 1).reshape(-1, 3)
    squares = (probes**2).sum(-1)[..., None] + (axes**2).sum(1) - 2 * probes @ axes.T
    return np.sqrt(squares.min((-1, -2)).clip(0))


def make_hand(rng: Random, name: str) -> Hand:
    gesture, rig = GESTURES[name], _get_rig()
    states = [rng.choice(_CHOICES[state]) if state in _CHOICES else state for state in gesture.fingers]
    if name == "loop":
        states[rng.randrange(4)] = "O"
    is_thumb_out = name == "counting" and ("C" not in states or rng.sample_bernoulli(0.3))
    thumb_kind = "out" if is_thumb_out else gesture.thumb
    axes = np.empty((5, 3, 3, 3))
    axes[1:] = _sample_finger_axes(rng, states, rng.uniform(*gesture.spread))
    points = np.repeat(rig.bases, 4, 1)
    points[1:, 1:] += np.cumsum(axes[1:, :, :, 1] * rig.lengths[1:], 1)

    if thumb_kind in _THUMBS:
        for kind in (thumb_kind, "out"):
            axes[0] = rig.get_thumb_axes(np.array([rng.uniform(*span) for span in _THUMBS[kind]]))
            thumb = rig.bases[0] + np.cumsum(axes[0, :, :, 1] * rig.lengths[0], 0)
            if _compute_clearance(thumb[1:], points[1:]) > 0.014:
                break
    else:
        if thumb_kind == "touch":
            touched = states.index("O") + 1
            target = points[touched, 3] + 0.006 * axes[touched, 2, :, 1]
        elif thumb_kind == "oppose":
            target = points[1, 3] + rng.uniform(0.005, 0.07) * normalize(
                vector(0, -0.8, 0.6) + rng.jitter(0.3)
            )
        elif thumb_kind == "across":
            target = vector(rng.uniform(0.005, 0.032), rng.uniform(0.065, 0.09), 0.036)
        else:
            under = states.index("C") + 1
            under += under == 1 and rng.sample_bernoulli(0.6)
            target = 0.2 * points[under, 1] + 0.8 * points[under, 2] - 0.017 * axes[under, 1, :, 2]
        axes[0] = rig.find_nearest_thumb(target + rng.jitter(0.003), points[1:])
    points[0, 1:] += np.cumsum(axes[0, :, :, 1] * rig.lengths[0], 0)
    return Hand(get_body().hand_frame @ axes @ rig.from_rest, np.vstack([np.zeros(3), points.reshape(-1, 3)]))


def _sample_finger_axes(rng: Random, states: list[str], spread: float) -> np.ndarray:
    """The axes of the bones of the four fingers, which share their tension as tendons make them."""
    tension, cascade = rng.random(), rng.uniform(-1, 6)
    angles = np.empty((4, 3))
    for finger, state in enumerate(states):
        knuckle, middle = (
            low + (high - low) * (0.7 * tension + 0.3 * rng.random()) for low, high in _FLEXION[state]
        )
        if state == "F":
            knuckle, middle = knuckle + rng.gauss(0, 10), min(max(middle + rng.gauss(0, 25), 0), 105)
            knuckle = min(knuckle, 88)
        elif state in "RH":
            knuckle, middle = knuckle + cascade * (finger - 1), middle + cascade * (finger - 1)
        elif state == "C" and "S" in states[max(finger - 1, 0) : finger + 2]:
            knuckle -= rng.uniform(0, 16)
        elif state == "S" and states[0] == "O":
            knuckle, middle = knuckle + (3 - finger) * 9 * tension, middle + 18 * tension
        angles[finger] = knuckle, middle, middle * rng.uniform(0.4, 0.7)
    fan = _FAN.copy()
    if states[1:3] == ["S", "C"]:
        fan[:2] = 11, -9
    noise = rng.arrays.normal(0, 0.5 + 2 * max(spread, 0), 4)
    splay = _CLOSED + (spread * fan + noise) * (1 - angles[:, 0] / 85)
    base = _CONVERGE @ make_rotation(X, angles[:, 0]) @ make_rotation(Z, splay)
    return base[:, None] @ make_rotation(X, angles.cumsum(1) - angles[:, :1])
