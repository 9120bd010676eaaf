"""Posing a person: trunk and legs at random, then each arm by inverse kinematics, avoiding collisions.

An arm is planned as a left arm in the chest's axes, and mirrored if it is the right.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from hand_bench.render.body import get_body
from hand_bench.render.contacts import CONTACTS, CONTACTS_BY_ROLE, Contact, sample_work_position
from hand_bench.render.geometry import (
    X,
    Y,
    Z,
    cross,
    from_rotvec,
    get_length,
    make_basis,
    make_rotation,
    normalize,
    vector,
)
from hand_bench.render.hands import GESTURES, Hand, make_hand
from hand_bench.render.mesh import apply_skinning, get_mesh
from hand_bench.render.person import Person
from hand_bench.render.random import Random
from hand_bench.render.streams import Stream

# Where the average body's left wrist goes: the least and most of X, Y and Z.
_WRIST_REGIONS = {
    "beside": ((0.16, 0.44), (-0.34, -0.08), (0.33, 0.66)),
    "chest": ((0.0, 0.24), (-0.42, -0.2), (0.22, 0.5)),
    "face": ((0.0, 0.16), (-0.36, -0.2), (0.46, 0.64)),
    "lips": ((0.0, 0.04), (-0.25, -0.19), (0.43, 0.49)),
    "belly": ((0.03, 0.34), (-0.38, -0.18), (0.05, 0.3)),
    "hanging": ((0.2, 0.34), (-0.2, 0.06), (-0.06, 0.04)),
    "out": ((0.2, 0.62), (-0.45, 0.0), (0.05, 0.8)),
    "ahead": ((0.04, 0.22), (-0.48, -0.34), (0.3, 0.55)),
}
_ROLES: dict[str, dict[str, float]] = {
    "showing": {"beside": 6, "chest": 3, "face": 1.3},
    "resting": {"hanging": 7, "belly": 2},
    "casual": {"chest": 3, "belly": 3, "hanging": 2.2, "beside": 1.5, "out": 1.5, "face": 1},
    "looked at": {"ahead": 1},
}
_WRIST_LIMITS = np.array([[100.0], [56], [27]])  # twist, flexion, deviation
_SWIVELS = np.radians(np.linspace(-25, 95, 13))
_MIRROR = vector(-1, 1, 1)
_ATTEMPTS = 10


class _Arm(NamedTuple):
    rotations: dict[str, np.ndarray]
    points: np.ndarray
    """Four along the forearm, two in the palm, then the fingers' joints."""
    strain: float


_RADII = np.array([0.03, 0.032, 0.03, 0.026, 0.028, 0.028] + [0.013] * 20)


class Pose:
    """A rotation for every bone. `roles` says what the left and right arms are doing."""

    def __init__(
        self, rng: Random, stream: Stream, person: Person, roles: list[str], pose_variation: float
    ) -> None:
        self.stream, self.person, self.body = stream, person, get_body()
        self.rotations = np.tile(np.eye(3), (len(self.body.bone), 1, 1))
        self._pose_trunk(rng, pose_variation)
        vertex_indices = _get_surface_indices()
        mesh, self.surface = get_mesh(), np.empty((len(vertex_indices), 3), np.float32)
        """Points spread over the posed body, arms aside."""
        transforms = self.compute_transforms().astype(np.float32)
        bones, weights = mesh.bones[vertex_indices], mesh.weights[vertex_indices]
        apply_skinning(person.vertices[vertex_indices], bones, weights, transforms, self.surface)
        self._normals = np.einsum(
            "nij,nj->ni", transforms[bones[:, 0], :, :3], mesh.cloth_normals[vertex_indices]
        )
        self.gestures = ["", ""]
        shared = [role for role in roles if role in ("working", "together")]
        self._work_position = sample_work_position(rng, shared[0]) if shared else None
        other = None
        for side in (0, 1) if roles[1] == "resting" else (1, 0):
            other = self._pose_arm(rng, side, roles[side], other)
        self.joints = self._compute_joints()

    def compute_transforms(self) -> np.ndarray:
        """Each bone's 3 x 4 transform from the rest pose."""
        shifts = self._compute_joints() - np.einsum("bij,bj->bi", self.rotations, self.person.joints)
        return np.concatenate([self.rotations, shifts[..., None]], 2)

    def _compute_joints(self) -> np.ndarray:
        rest, parents = self.person.joints, self.body.parents
        offsets = np.einsum("bij,bj->bi", self.rotations[parents], rest - rest[parents])
        return rest[0] + self.body.ancestry @ offsets

    def _bend_bone(self, name: str, degrees: np.ndarray) -> None:
        bone = self.body.bone[name]
        self.rotations[_get_descendants(bone)] = self.rotations[bone] @ from_rotvec(degrees)

    def _pose_trunk(self, rng: Random, pose_variation: float) -> None:
        lean = (rng.jitter(1) * (3.5, 2, 4) + (1, 0, 0)) * pose_variation
        for name in ("spine04", "spine02"):
            self._bend_bone(name, lean)
        look = rng.jitter(1) * (4, 3, 6) * min(pose_variation, 1.6)
        for name in ("neck01", "head"):
            self._bend_bone(name, look)
        seated = rng.sample_bernoulli(0.15)
        for side, sign in (("L", 1), ("R", -1)):
            hip = rng.uniform(50, 85) if seated else rng.gauss(3, 7 * pose_variation)
            self._bend_bone(f"upperleg01.{side}", vector(-hip, sign * rng.uniform(-4, 6), 0))
            knee = max(hip, 0) + rng.uniform(0, 10 * pose_variation)
            self._bend_bone(f"lowerleg01.{side}", vector(knee, 0, 0))

    def _pose_arm(self, rng: Random, side: int, role: str, other: np.ndarray | None) -> np.ndarray:
        """Pose one arm, and return the points that the other must avoid."""
        shown = role == "showing" or (role == "looked at" and rng.sample_bernoulli(0.4))
        contact = CONTACTS[rng.sample_weighted(CONTACTS_BY_ROLE[role])] if role in CONTACTS_BY_ROLE else None
        gesture_weights = self.stream.shown if shown else self.stream.casual
        name = self.gestures[side] = rng.sample_weighted((contact and contact.gestures) or gesture_weights)
        hand = make_hand(rng, name)
        spine, flip = self.body.bone["spine01"], _MIRROR if side else np.ones(3)
        chest = self.rotations[spine].copy()
        origin = self._compute_joints()[spine] - chest @ self.person.joints[spine]
        facing = rng.choice(GESTURES[name].facing.split()) if role == "showing" else "any"
        if role == "showing" and rng.sample_bernoulli(self.stream.oblique_hands):
            facing = rng.choice(("forward", "forward", "any"))
        candidates = []
        for attempt in range(_ATTEMPTS):
            if contact:
                target = contact.sample_target(rng, attempt)
                if role == "touching face":
                    head = self.body.bone["head"]
                    target = self._compute_joints()[head] + self.rotations[head] @ (target * flip)
                    target = (target - origin) @ chest * flip
                else:
                    target += self._work_position
                arm = _solve_contact(rng, self.person, hand, contact, target)
            else:
                wrist_target = "lips" if facing == "lips" else rng.sample_weighted(_ROLES[role])
                arm = _solve_arm(rng, self.person, hand, wrist_target, _sample_hand_axes(rng, facing))
            points = (arm.points * flip) @ chest.T + origin
            cost = 1000 * self._measure_overlap(points, other) + max(arm.strain - 14, 0) / 10
            candidates.append((cost, arm, points))
            if cost == 0:
                break
        _, arm, points = min(candidates, key=lambda attempt: attempt[0])
        mirror = np.outer(flip, flip)
        for bone, rotation in arm.rotations.items():
            descendants = _get_descendants(self.body.bone[f"{bone}.{'LR'[side]}"])
            self.rotations[descendants] = chest @ (rotation * mirror)
        fingers = self.body.keypoints[side, 1:].reshape(5, 4)[:, :3]
        self.rotations[fingers] = chest @ (arm.rotations["wrist"] @ hand.rotations * mirror)
        return points

    def _measure_overlap(self, points: np.ndarray, other: np.ndarray | None) -> float:
        """How deep, in metres, an arm is in the body or in the other arm."""
        nearest = ((self.surface**2).sum(1) - 2 * points @ self.surface.T).argmin(1)
        away = points - self.surface[nearest]
        distance = np.linalg.norm(away, axis=1)
        inside = ((away * self._normals[nearest]).sum(1) < 0) & (distance < 0.13)
        depths = _RADII + 0.008 - np.where(inside, -distance, distance)
        depths[:2] -= 0.02  # an elbow may press into the clothes
        depth = depths.max()
        if other is not None:
            overlaps = _RADII + _RADII[:, None] - np.linalg.norm(points - other[:, None], axis=2)
            depth = max(depth, overlaps.max())
        return max(float(depth), 0)


@cache
def _get_descendants(bone: int) -> np.ndarray:
    return np.flatnonzero(get_body().ancestry[:, bone])


@cache
def _get_surface_indices() -> np.ndarray:
    """One outward-facing vertex in each 4 cm cell of the head, trunk and thighs."""
    body, mesh = get_body(), get_mesh()
    outward = (body.normals * (body.template - (0, -0.05, 0.69))).sum(1) > 0.05
    keep = (body.arm < 0.1) & (body.template[:, 2] > -0.45) & ((body.head < 0.5) | outward)
    candidates = np.flatnonzero(keep & (mesh.sky_visibility[: len(keep)] > 0.6))
    return candidates[np.unique(body.template[candidates] // 0.04, axis=0, return_index=True)[1]]


def _sample_hand_axes(rng: Random, facing: str) -> np.ndarray | None:
    """How a hand is held for a camera in front of the person."""
    if facing == "any":
        return None
    if facing == "forward":
        fingers = vector(rng.gauss(-0.1, 0.45), -1, rng.gauss(0.2, 0.55))
        axes = make_basis(fingers, vector(rng.gauss(-0.3, 0.5), 0, -1))
    elif facing.startswith("thumb"):
        up = 1 if facing == "thumb_up" else -1
        inward = math.radians(rng.uniform(10, 95) if up > 0 else rng.uniform(45, 100))
        fingers = vector(-math.sin(inward), -math.cos(inward), rng.uniform(0, 0.45) * up)
        axes = make_basis(fingers, cross(vector(0, 0, -up), fingers))
    else:
        palm = {"palm": (-0.12, -1), "back": (-0.2, 1), "edge": (-1, -0.6), "lips": (-1, 0)}[facing]
        axes = make_basis(vector(-0.25 if facing == "back" else -0.06, -0.1, 1), vector(*palm, 0))
    return from_rotvec(rng.jitter(24 if rng.sample_bernoulli(0.25) else 11)) @ axes


def _solve_contact(rng: Random, person: Person, hand: Hand, contact: Contact, target: np.ndarray) -> _Arm:
    """Joint limits may keep the wrist from `axes`, so a second solve corrects the first one's error."""
    axes = contact.sample_axes(rng)
    wrist = target - axes @ hand.points[contact.keypoint]
    error = _solve_arm(rng, person, hand, wrist, axes).points[5 + contact.keypoint] - target
    return _solve_arm(rng, person, hand, wrist - error, axes)._replace(strain=0)


def _solve_arm(
    rng: Random, person: Person, hand: Hand, wrist_target: str | np.ndarray, target_axes: np.ndarray | None
) -> _Arm:
    """Two-bone inverse kinematics to a named region or a point. The elbow swivels to spare the wrist."""
    body = get_body()
    bones = [
        body.bone[f"{name}.L"] for name in ("clavicle", "upperarm01", "lowerarm01", "wrist", "finger3-1")
    ]
    collar, shoulder, elbow, wrist, knuckle = person.joints[bones]
    upper_rest, fore_rest = elbow - shoulder, wrist - elbow
    upper_length, fore_length = get_length(upper_rest), get_length(fore_rest)
    full = upper_length + fore_length
    if isinstance(wrist_target, str):
        average = np.array([rng.uniform(*span) for span in _WRIST_REGIONS[wrist_target]])
        offset = (average - body.joints[bones[1]]) * (full / body.arm_length)
    else:
        offset = wrist_target - shoulder
    shrug = make_rotation(Y, -max(0.0, 30 * offset[2] + 3) - rng.uniform(-3, 3))
    shoulder = collar + shrug @ (shoulder - collar)

    axis = normalize(offset)
    distance = min(max(get_length(offset), 0.34 * full), rng.uniform(0.96, 0.998) * full)
    out = normalize(cross(axis, vector(0.2, 0.4, -1)))
    down = cross(out, axis)
    near = (upper_length**2 - fore_length**2 + distance**2) / (2 * distance)
    far, radius = distance - near, math.sqrt(max(upper_length**2 - near**2, 1e-6))
    cosine, sine = np.cos(_SWIVELS)[:, None], np.sin(_SWIVELS)[:, None]
    pole, hinge = cosine * down + sine * out, sine * down - cosine * out
    # The forearm's axes, which are also those of a hand with an unbent wrist.
    neutral = np.stack(
        [(far * pole + radius * axis) / fore_length, (far * axis - radius * pole) / fore_length, hinge], 2
    )
    discomfort = np.abs(np.degrees(_SWIVELS) - rng.gauss(12, 16))
    if target_axes is None:
        best, strain = int(discomfort.argmin()), 0.0
        angle_scale = 0.45 if wrist_target == "hanging" else 1
        angles = vector(rng.gauss(22, 50), rng.gauss(-6, 24), rng.gauss(0, 12)) * angle_scale
    else:
        q = neutral.swapaxes(1, 2) @ target_axes
        twists, deviations = np.arctan2(q[:, 0, 2], q[:, 2, 2]), np.arctan2(q[:, 1, 0], q[:, 1, 1])
        options = np.degrees([twists, np.arcsin(-q[:, 1, 2].clip(-1, 1)), deviations])
        strains = (np.abs(options) - _WRIST_LIMITS).clip(0).sum(0)
        best = int((strains + 0.25 * discomfort + 0.2 * np.abs(options[1:]).sum(0)).argmin())
        angles, strain = options[:, best], strains[best]
    twist, flexion, deviation = angles.clip(-_WRIST_LIMITS[:, 0], _WRIST_LIMITS[:, 0])

    upper, forearm = near * axis + radius * pole[best], neutral[best]
    hinge_rest = cross(upper_rest, fore_rest)
    upper_rotation = make_basis(upper, hinge[best]) @ make_basis(upper_rest, hinge_rest).T
    from_rest = make_basis(fore_rest, hinge_rest).T
    axes = forearm @ make_rotation(Y, twist) @ make_rotation(X, flexion) @ make_rotation(Z, deviation)
    # Twist is shared along each bone, as skin shares it, or the mesh would pinch.
    sine = normalize(upper_rest) @ (upper_rotation - upper_rotation.T)[[2, 0, 1], [1, 2, 0]]
    roll = math.degrees(2 * math.atan2(sine, 1 + upper_rotation.trace()))
    rotations = {
        "clavicle": shrug,
        "upperarm01": upper_rotation @ from_rotvec(normalize(upper_rest) * (-0.5 * roll)),
        "upperarm02": upper_rotation @ from_rotvec(normalize(upper_rest) * (-0.15 * roll)),
        "lowerarm01": forearm @ make_rotation(Y, 0.25 * twist) @ from_rest,
        "lowerarm02": forearm @ make_rotation(Y, 0.72 * twist) @ from_rest,
        "wrist": axes @ body.hand_frame.T,
    }
    hand_points = hand.points @ axes.T * (get_length(knuckle - wrist) / get_length(body.hand_joints[9]))
    along_forearm = np.outer([-1, -0.66, -0.33, 0], forearm[:, 1] * fore_length)
    points = np.concatenate([along_forearm, 0.6 * hand_points[[5, 17]], hand_points[1:]])
    return _Arm(rotations, points + shoulder + distance * axis, float(strain))
