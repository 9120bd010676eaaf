"""From the joints of hands to points whose class is certain, although occluded joints are not marked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hand_bench.data.builtin.points import Box, Point
from hand_bench.schemas import FINGERS

# Lengths are in palm lengths. The thresholds were chosen on rendered frames of `train` and `val`.
STRAIGHT = 0.97
"""A finger's distance from its base to its tip, as a fraction of the length of its bones."""
SHORTEST = 0.6
"""A shorter finger points towards the camera or away from it."""
CLEARANCE = 0.15
"""The distance between a point and every bone of the other fingers."""
MARGIN = 0.75
"""How far outside a hand's joints the background points lie."""

_JOINTS = {finger: list(range(1 + 4 * i, 5 + 4 * i)) for i, finger in enumerate(FINGERS)}
_KNUCKLES = [5, 9, 13, 17]


@dataclass(frozen=True)
class Hand:
    side: str
    joints: np.ndarray
    """21 x 2 in pixels: the wrist, then thumb to pinky from base to tip. An unknown joint is NaN."""

    @property
    def palm_length(self) -> float:
        """From the wrist to the farthest knuckle. The palm's width is used when that is foreshortened."""
        knuckles = self.joints[_KNUCKLES]
        spans = [
            *_compute_length(knuckles - self.joints[0]),
            1.5 * _compute_length(knuckles[0] - knuckles[-1]),
        ]
        return float(np.fmax.reduce(spans))

    def get_box(self, margin: float) -> Box:
        return Box(*np.fmin.reduce(self.joints), *np.fmax.reduce(self.joints)).expand(
            margin * self.palm_length
        )


def select_visible_points(hands: Sequence[Hand], width: int, height: int) -> list[Point]:
    """Return the middle of each straight, uncovered finger, and background points around the hands."""
    if not hands:
        return Box(width / 4, height / 4, width * 3 / 4, height * 3 / 4).list_background_points()
    if not all(hand.palm_length > 0 for hand in hands):
        return []  # a hand of unknown size may cover any point
    points = []
    for hand in hands:
        others = [other for other in hands if other is not hand]
        for candidates, margin in (
            (_select_finger_points(hand), CLEARANCE),
            (hand.get_box(MARGIN).list_background_points(), MARGIN),
        ):
            boxes = [other.get_box(margin) for other in others]
            points += [point for point in candidates if not any(box.contains(*point[:2]) for box in boxes)]
    return points


def _select_finger_points(hand: Hand) -> Iterator[Point]:
    """Comparisons with NaN are false, so a finger with an unknown joint gives no point."""
    palm = hand.palm_length
    for finger, indices in _JOINTS.items():
        joints = hand.joints[indices]
        span = _compute_length(joints[-1] - joints[0])
        if not (
            span >= STRAIGHT * _compute_length(np.diff(joints, axis=0)).sum() and span >= SHORTEST * palm
        ):
            continue
        middle = joints[1:3].mean(axis=0) if finger != "thumb" else joints[2]
        # Each other finger's bones run from the wrist, so they cover the palm too.
        chains = hand.joints[[[0, *others] for name, others in _JOINTS.items() if name != finger]]
        if not (_compute_distances(middle, chains[:, :-1], chains[:, 1:]) < CLEARANCE * palm).any():
            yield Point(middle[0], middle[1], f"{hand.side}_{finger}")


def _compute_distances(point: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the distance from a point to each line segment."""
    bones = ends - starts
    along = ((point - starts) * bones).sum(axis=-1) / np.maximum((bones**2).sum(axis=-1), 1e-9)
    return _compute_length(starts + along.clip(0, 1)[..., None] * bones - point)


def _compute_length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)
