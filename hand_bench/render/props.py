"""Objects in the scene: held in a hand, behind the person, or occluding."""

import numpy as np

from hand_bench.render import patterns
from hand_bench.render.backgrounds import Backgrounds
from hand_bench.render.camera import Camera
from hand_bench.render.geometry import Z, from_rotvec, make_rotation, vector
from hand_bench.render.mesh import AROUND, DOWN, PROP, PROP_COUNT, get_mesh
from hand_bench.render.pose import Pose
from hand_bench.render.random import Random

_Placement = tuple[np.ndarray, np.ndarray, np.ndarray, float]
"""A prop's rotation and centre in the camera's axes, its radii and its roundness."""


def add_props(rng: Random, pose: Pose, camera: Camera, focus: np.ndarray, textures: np.ndarray) -> np.ndarray:
    """Shape and colour the props, and return their 3 x 4 transforms into the camera's axes.

    `focus` is the hand that the camera aims at, in the same axes.
    """
    placements = _sample_held_props(rng, pose, camera)
    view_size = focus[2] / camera.focal
    if rng.sample_bernoulli(0.06):  # the edge of a desk, a screen or a chair
        size, towards = view_size * rng.uniform(0.12, 0.3), make_rotation(Z, rng.gauss(0, 60))
        centre = 0.6 * (focus + towards @ vector(0, size + rng.uniform(0.04, 0.25), 0))
        radii = 0.6 * size * vector(rng.uniform(0.5, 3), 1, 0.15)
        placements.append((towards, centre, radii, rng.uniform(0.15, 0.6)))
    for _ in range(rng.sample_weighted({0: 5, 1: 2, 2: 2})):
        depth = max(focus[2], camera.transform(pose.joints[0])[2]) + rng.uniform(0.6, 1.2)
        offset = vector(rng.gauss(0, 0.28), rng.gauss(0.1, 0.25), 0) / camera.focal
        centre = depth * (focus / focus[2] + offset)
        radii = np.array([rng.loguniform(0.03, 0.3) for _ in range(3)])
        placements.append((from_rotvec(rng.jitter(25)), centre, radii, rng.uniform(0.15, 1)))
    return _build_props(rng, pose, placements, textures)


def add_table(
    rng: Random, pose: Pose, camera: Camera, textures: np.ndarray, backgrounds: Backgrounds | None
) -> np.ndarray:
    """As `add_props`, for a table just under the hands, with objects on it and in them."""
    hands = pose.joints[pose.body.keypoints].reshape(-1, 3)
    height = hands[:, 2].min() - 0.012 - rng.loguniform(0.001, 0.05)
    placements = _sample_held_props(rng, pose, camera)
    while len(placements) < PROP_COUNT - 1:
        radii = vector(rng.loguniform(0.02, 0.15), rng.loguniform(0.02, 0.1), rng.loguniform(0.003, 0.05))
        centre = vector(rng.gauss(0, 0.25), rng.uniform(-0.85, -0.55), height + radii[2])
        rotation = camera.rotation @ make_rotation(Z, rng.uniform(0, 180))
        placements.append((rotation, camera.transform(centre), radii, rng.uniform(0.1, 0.8)))
    transforms = _build_props(rng, pose, placements, textures)
    width, depth = rng.uniform(0.9, 2), rng.uniform(0.7, 1.1)
    top = np.column_stack([(AROUND - 0.5) * width, -0.2 - DOWN * depth, np.full(len(DOWN), height)])
    pose.person.vertices[get_mesh().props[-1]] = top
    transforms[-1] = np.column_stack([camera.rotation, camera.transform(np.zeros(3))])
    if backgrounds is not None and rng.sample_bernoulli(0.25):
        textures[-1] = backgrounds.view(rng, (patterns.SIDE, patterns.SIDE))
    else:
        kind = rng.sample_weighted(patterns.OBJECTS)
        colour = rng.sample_brown() if rng.sample_bernoulli(0.4) else rng.sample_colour()
        textures[-1] = patterns.sample_tile(rng, kind, colour)
    return transforms


def _build_props(rng: Random, pose: Pose, placements: list[_Placement], textures: np.ndarray) -> np.ndarray:
    transforms = np.zeros((PROP_COUNT, 3, 4))
    for i, (rotation, centre, radii, roundness) in enumerate(placements[:PROP_COUNT]):
        shape = _make_superellipsoid(roundness, rng.choice((roundness, 0.2)))
        pose.person.vertices[get_mesh().props[i]] = radii * shape
        transforms[i] = np.column_stack([rotation, centre])
        kind = rng.sample_weighted(patterns.OBJECTS)
        textures[PROP + i] = patterns.sample_tile(rng, kind, rng.sample_colour())
    return transforms


def _sample_held_props(rng: Random, pose: Pose, camera: Camera) -> list[_Placement]:
    return [_sample_held_prop(rng, pose, camera, side) for side in (0, 1) if pose.gestures[side] == "holding"]


def _sample_held_prop(rng: Random, pose: Pose, camera: Camera, side: int) -> _Placement:
    """A handle, a bottle, a ball or a phone, lying across the palm."""
    wrist, knuckle = pose.body.keypoints[side, [0, 9]]
    axes = pose.rotations[wrist] @ (pose.body.hand_frame * ([[-1], [1], [1]] if side else 1))
    radius = rng.uniform(0.01, 0.026)
    handle = vector(rng.uniform(0.06, 0.13), radius, radius), 1.0
    radii, roundness = rng.choice((handle, (np.full(3, 0.028), 1.0), (vector(0.075, 0.032, 0.005), 0.2)))
    centre = pose.joints[knuckle] + axes @ vector(-0.015, -0.014, 0.018 + max(radii[2], 0.012))
    return camera.rotation @ axes, camera.transform(centre), radii, roundness


def _make_superellipsoid(around: float, along: float) -> np.ndarray:
    """A superellipsoid about X. Powers of 1 are round, and near 0 square."""
    longitude, latitude = 2 * np.pi * AROUND, np.pi * (DOWN - 0.5)
    waves = np.array([np.sin(latitude), np.cos(latitude), np.cos(longitude), np.sin(longitude)])
    x, girth, y, z = np.sign(waves) * np.abs(waves) ** np.array([[along], [along], [around], [around]])
    return np.column_stack([x, girth * y, girth * z])
