"""Sampling a crop's ROI: a hand, or a hard negative."""

import numpy as np

from hand_bench.render.camera import is_unoccluded
from hand_bench.render.geometry import Triple, vector
from hand_bench.render.scene_renderer import SceneRenderer

# Hard negatives: a bone, and an offset from it.
_NEGATIVE_POINTS: dict[tuple[str, Triple], float] = {
    ("head", (0, -0.1, 0)): 4,
    ("head", (0.075, 0, 0.02)): 1,
    ("head", (-0.075, 0, 0.02)): 1,
    ("neck01", (0, -0.05, -0.02)): 1.5,
    ("spine02", (0, -0.12, 0.05)): 1,
    **{(f"{bone}.{side}", (0, 0, 0)): 1 for bone in ("lowerarm01", "lowerleg01", "foot") for side in "LR"},
}


def sample_hand_roi(renderer: SceneRenderer) -> tuple[np.ndarray, np.ndarray, float]:
    """A hand's centre in space, its centre in the image, and its longer extent there."""
    other = renderer.hands[1 - renderer.side].mean(0)
    is_other_visible = other[2] > 0.2 and (np.abs(renderer.camera.project(other)) < renderer.half_size).all()
    camera = renderer.camera
    other = other @ camera.rotation + camera.position
    is_other_visible = is_other_visible and is_unoccluded(renderer.pose, camera.position, other)
    is_other = is_other_visible and renderer.rng.sample_bernoulli(0.4)
    hand = renderer.hands[1 - renderer.side if is_other else renderer.side]
    points, finger_radius = renderer.camera.project(hand), 0.01 * renderer.camera.focal / hand[:, 2].mean()
    bounds = np.array([points.min(0) - finger_radius, points.max(0) + finger_radius])
    low, high = bounds.clip(-renderer.half_size, renderer.half_size)
    return hand.mean(0), (low + high) / 2, max((high - low).max(), 6 * finger_radius)


def sample_negative_roi(renderer: SceneRenderer) -> tuple[np.ndarray, np.ndarray, float]:
    rng, hands = renderer.rng, renderer.camera.project(renderer.hands.mean(1))
    for _ in range(8):
        name, offset = rng.sample_weighted(_NEGATIVE_POINTS)
        bone = renderer.pose.body.bone[name]
        point = renderer.joints[bone] + renderer.camera.rotation @ renderer.pose.rotations[bone] @ offset
        if point[2] < 0.25 or rng.sample_bernoulli(0.2):  # the scenery
            x, y = renderer.half_size * rng.arrays.uniform(-1, 1, 2) / renderer.camera.focal
            point = vector(x, y, 1) * renderer.focus[2]
        centre = renderer.camera.project(point)
        extent = rng.loguniform(0.07, 0.2) * renderer.camera.focal / point[2]
        if np.abs(hands - centre).max(1).min() > extent:
            break
    return point, centre, extent
