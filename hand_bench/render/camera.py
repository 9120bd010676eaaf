"""Camera placement for each kind of view."""

import math
from typing import NamedTuple

import numpy as np

from hand_bench.render.geometry import Z, cross, get_length, make_rotation, normalize, vector
from hand_bench.render.pose import Pose
from hand_bench.render.random import Random
from hand_bench.render.streams import Stream

EMPTY_VIEWS = ("empty", "blank")
TABLE_VIEWS = ("table", "desk")
NEAR = 0.04
_HAND_LENGTH = 0.19  # metres from wrist to fingertip


class Camera(NamedTuple):
    """It looks along +Z with +Y down. The image is centred on the axis and has an area of 1."""

    rotation: np.ndarray
    position: np.ndarray
    focal: float

    def transform(self, points: np.ndarray) -> np.ndarray:
        return (points - self.position) @ self.rotation.T

    def project(self, camera_points: np.ndarray) -> np.ndarray:
        return self.focal * camera_points[..., :2] / camera_points[..., 2:].clip(NEAR)


def sample_arm_roles(rng: Random, stream: Stream, view: str, side: int) -> list[str]:
    """The roles of the left and right arms, when the camera aims at the hand on `side`."""
    if view in ("away", *EMPTY_VIEWS):
        main = other = "resting"
    elif view in TABLE_VIEWS:
        main, other = "working", rng.sample_weighted({"working": 8, "touching face": view == "table"})
    elif rng.sample_bernoulli(stream.hands_together):
        main = other = "together"
    elif view in ("webcam", "room", "close-up") and rng.sample_bernoulli(stream.touching_face):
        main, other = "touching face", rng.sample_weighted({"resting": 8, "casual": 2})
    elif view == "first-person":
        main, other = "looked at", rng.sample_weighted({"looked at": 6, "resting": 4})
    elif view == "orbit":
        main, other = rng.choice(("showing", "looked at", "casual")), "resting"
    elif view == "around":
        main, other = rng.sample_weighted({"casual": 12, "showing": 1}), "casual"
    else:
        main = rng.sample_weighted({"showing": 9, "casual": 1})
        other = rng.sample_weighted({"resting": 6.5, "showing": 2, "casual": 1.5})
    return [other, main] if side else [main, other]


def get_eye_position(pose: Pose) -> np.ndarray:
    head = pose.body.bone["head"]
    return pose.joints[head] + pose.rotations[head] @ vector(0, -0.08, 0.02)


def sample_camera(
    rng: Random, view: str, pose: Pose, side: int, half_size: np.ndarray, extra_roll: float
) -> Camera:
    """`half_size` is half the image's width and height. `extra_roll` is in degrees."""
    hand = pose.joints[pose.body.keypoints[side]].mean(0)
    face, roll = get_eye_position(pose), rng.gauss(0, 4)
    if view in EMPTY_VIEWS:  # with its back to the person
        focal = rng.loguniform(0.8, 2)
        return _aim_camera(vector(0, -2, 0), vector(0, -3, 0), focal, roll + extra_roll, np.zeros(2))
    if view in ("first-person", "desk"):
        position = face + vector(0, -0.05, 0.04) + rng.jitter(0.015)
        focal = get_length(hand - position) / _HAND_LENGTH * rng.uniform(0.25, 0.5)
        image_position = half_size * rng.jitter(0.3)[:2].clip(-0.6, 0.6)
        return _aim_camera(position, hand, focal, 3 * roll + extra_roll, image_position)

    target, azimuth_std, elevation_std, mean_elevation = face if view == "away" else hand, 13, 10, 0
    if view == "around":
        focal, azimuth_std, elevation_std = rng.uniform(0.8, 1.1), 48, 25
        fraction = rng.loguniform(0.22, 0.52)
        roll = rng.uniform(-180, 180) if rng.sample_bernoulli(0.1) else rng.gauss(0, 11)
    elif view == "close-up":
        focal, fraction = rng.loguniform(1.1, 3.5), rng.uniform(0.5, 0.85)
        azimuth_std, elevation_std = 24, 16
        roll *= 3
    elif view == "orbit":
        focal, fraction = rng.loguniform(0.8, 2), rng.loguniform(0.25, 0.7)
        azimuth_std, elevation_std = 75, 38
    elif view == "room":
        focal, fraction, azimuth_std = (rng.loguniform(0.7, 1.5), rng.loguniform(0.075, 0.28), 17)
    elif view == "table":
        focal, fraction = rng.loguniform(0.8, 1.4), rng.loguniform(0.13, 0.42)
        azimuth_std, mean_elevation = 28, 28
    else:
        focal = rng.loguniform(0.8, 2.4)
        fraction = rng.loguniform(0.09, 0.16) if view == "distant" else rng.loguniform(0.19, 0.62)
    roll += extra_roll
    distance = focal * _HAND_LENGTH / (fraction * min(1, 2.3 * half_size.min()))
    for _ in range(8):
        azimuth = math.radians(rng.gauss(0, azimuth_std))
        elevation = math.radians(rng.gauss(mean_elevation, elevation_std))
        direction = vector(math.sin(azimuth), -math.cos(azimuth), math.tan(max(-1.2, min(elevation, 1.2))))
        position = target + distance * normalize(direction)
        if view == "away" or is_unoccluded(pose, position, hand):
            break
    max_offset = (half_size - 0.42 * fraction).clip(0.04)
    image_position = max_offset * rng.arrays.uniform(-1, 1, 2) * (1.35 if rng.sample_bernoulli(0.07) else 0.6)
    if view in ("webcam", "distant", "room") and rng.sample_bernoulli(0.6):  # people frame their face too
        centred = _aim_camera(position, hand, focal, roll, np.zeros(2))
        face_offset = rng.uniform(0.4, 0.9) * centred.project(centred.transform(face))
        image_position = (0.3 * image_position - face_offset).clip(-max_offset, max_offset)
    return _aim_camera(position, target, focal, roll, image_position)


def is_unoccluded(pose: Pose, position: np.ndarray, point: np.ndarray) -> bool:
    """Whether the trunk and head leave a point in view."""
    offsets, direction = pose.surface - point, normalize(position - point)
    along = offsets @ direction
    between = (along > 0) & (along < get_length(position - point) + 0.1)
    return not (between & ((offsets**2).sum(1) - along**2 < 0.04**2)).any()


def _aim_camera(
    position: np.ndarray, target: np.ndarray, focal: float, roll: float, image_position: np.ndarray
) -> Camera:
    """A camera that has `target` at about `image_position` in its image."""
    forward = normalize(target - position)
    for shift in (image_position / focal, np.zeros(2)):
        right = normalize(cross(forward, vector(0, 0.01, 1)))
        rotation = make_rotation(Z, roll) @ np.array([right, cross(forward, right), forward])
        forward = normalize(forward - shift @ rotation[:2])
    return Camera(rotation, position, focal)
