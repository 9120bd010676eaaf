"""A frame from a seed: a whole scene, or the square about one hand."""

import math
import operator

import numpy as np

from hand_bench.errors import HandBenchError, make_unknown_name_error
from hand_bench.inference.crop import CENTRE_JITTER, PADDING, compute_training_margin
from hand_bench.inference.rois import JOINT_MARGIN
from hand_bench.render.backgrounds import Backgrounds
from hand_bench.render.body import BACKGROUND
from hand_bench.render.camera import EMPTY_VIEWS
from hand_bench.render.random import Random
from hand_bench.render.rois import sample_hand_roi, sample_negative_roi
from hand_bench.render.scene_renderer import Frame, SceneRenderer
from hand_bench.render.streams import get_stream

SPLITS = ("train", "val", "test")
MIN_SIDE, LARGEST = 16, 2048


def render_scene(
    seed: int,
    size: tuple[int, int] = (320, 320),
    *,
    split: str = "train",
    backgrounds: Backgrounds | None = None,
    version: int = 1,
) -> Frame:
    """Render a whole scene. At the same aspect ratio, a seed is the same scene at any size.

    Args:
        seed: Any integer.
        size: The height and width in pixels.
        split: `train`, `val` or `test`. Each has its own frames, and `test` has its own body shapes.
        backgrounds: Real images to put behind people and on their clothes.
        version: 1 draws frames like those of `synth-finger`. 2 adds small hands, any camera roll, hands
            that touch things, several people and empty frames, and is the better one to train on. 3 adds
            pinches, grips, hands that point at the camera, views from any side and more hand shapes.

    Example:
        frame = render_scene(7, (240, 320), version=2)
    """
    _check_arguments(size, split)
    stream = get_stream(version)
    rng = Random(f"scene {split} {operator.index(seed)}{stream.key}")
    renderer = SceneRenderer(rng, stream, split, size[1] / size[0], backgrounds)
    return renderer.render_frame(size, np.zeros(2), math.sqrt(size[0] * size[1]), renderer.focus)


def render_crop(
    seed: int,
    size: int = 128,
    *,
    split: str = "train",
    backgrounds: Backgrounds | None = None,
    version: int = 1,
) -> Frame:
    """Render a square about a hand, as the second pass sees it. A few squares show something else.

    Args:
        seed: Any integer.
        size: The square's side in pixels.
        split, backgrounds, version: As for `render_scene`.

    Example:
        crop = render_crop(7, 128, version=2)
    """
    _check_arguments((size, size), split)
    stream = get_stream(version)
    rng = Random(f"crop {split} {operator.index(seed)}{stream.key}")
    renderer = SceneRenderer(rng, stream, split, rng.choice((1, 4 / 3, 4 / 3, 3 / 4, 16 / 9)), backgrounds)
    is_negative = renderer.view in ("away", *EMPTY_VIEWS) or rng.sample_bernoulli(0.055)
    focus, centre, extent = sample_negative_roi(renderer) if is_negative else sample_hand_roi(renderer)
    side = extent * compute_training_margin(rng.gauss(0, 1))
    centre = centre + rng.jitter(CENTRE_JITTER)[:2] * extent
    source_side = side * rng.loguniform(240, 800)  # pixels in the source image
    detail = min(1, max(source_side, stream.min_crop_size) / size)
    frame = renderer.render_frame((size, size), centre, size / side, focus, rng.uniform(1.2, 2.6), detail)
    if not is_negative or rng.sample_bernoulli(0.3):
        coordinates = centre[:, None] + side * ((np.arange(size) + 0.5) / size - 0.5)
        x, y = np.abs(coordinates) > renderer.half_size[:, None]
        if x.mean() < 0.5 and y.mean() < 0.5:
            outside = y[:, None] | x
            frame.image[outside], frame.mask[outside], frame.instances[outside] = PADDING, BACKGROUND, 0
            columns, rows = frame.joints[..., :2].clip(0, size - 1).astype(int).transpose(2, 0, 1)
            frame.joints[outside[rows, columns], 3] = 0
    return frame


def render_upright_crop(
    seed: int,
    size: int = 192,
    *,
    margin: float = 1.0,
    split: str = "train",
    backgrounds: Backgrounds | None = None,
    version: int = 3,
) -> tuple[Frame, int | None]:
    """Render a hand's ROI, with the camera rolled so that the knuckles are about above the wrist.

    Returns the frame and the hand's index into its `joints`. The index is None for the crops, about one in
    six, that show a face, a foot or the scenery instead. The hand may be occluded.

    Args:
        seed: Any integer.
        size: The square's side in pixels.
        margin: The square's side divided by the ROI's, which leaves room for augmentation.
        split, backgrounds, version: As for `render_scene`.

    Example:
        crop, hand_index = render_upright_crop(7)
    """
    _check_arguments((size, size), split)
    stream = get_stream(version)
    rng = Random(f"upright crop {split} {operator.index(seed)}{stream.key}")
    renderer = SceneRenderer(rng, stream, split, 4 / 3, backgrounds)
    is_negative = renderer.view in ("away", *EMPTY_VIEWS) or rng.sample_bernoulli(0.11)
    other = renderer.hands[1 - renderer.side].mean(0)
    is_other_in_view = other[2] > 0.2 and (np.abs(renderer.camera.project(other)) < renderer.half_size).all()
    side = 1 - renderer.side if is_other_in_view and rng.sample_bernoulli(0.3) else renderer.side
    _, extent, (x, y) = _compute_roi(renderer.camera.project(renderer.hands[side]))
    # The direction of a palm that points at the camera is short, and so uncertain at inference.
    deviation = 0.9 if rng.sample_bernoulli(0.12) or math.hypot(x, y) < 0.15 * extent else 0.1
    angle = rng.uniform(0, math.tau) if is_negative else rng.gauss(-math.pi / 2 - math.atan2(y, x), deviation)
    renderer.roll_camera(np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]))
    if is_negative:
        focus, centre, extent = sample_negative_roi(renderer)
        extent *= rng.uniform(1, 2.2)
    else:
        focus = renderer.hands[side].mean(0)
        centre, extent, _ = _compute_roi(renderer.camera.project(renderer.hands[side]))
    extent *= margin * math.exp(rng.gauss(0.02, 0.07))
    detail = min(1, max(extent * rng.loguniform(240, 1300), stream.min_crop_size * margin) / size)
    frame = renderer.render_frame((size, size), centre, size / extent, focus, rng.uniform(1.2, 2.6), detail)
    return frame, None if is_negative else side


def _compute_roi(joints: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    direction = joints[5::4].mean(0) - joints[0]
    x, y = direction / (np.linalg.norm(direction) + 1e-9)
    axes = np.array([[-y, x], [-x, -y]])
    rotated = joints @ axes.T
    center = (rotated.min(0) + rotated.max(0)) / 2 @ axes
    return center, JOINT_MARGIN * np.ptp(rotated, axis=0).max(), direction


def _check_arguments(size: tuple[int, int], split: str) -> None:
    if split not in SPLITS:
        raise make_unknown_name_error("split", split, SPLITS)
    check_size(size)


def check_size(size: tuple[int, int]) -> None:
    if not all(MIN_SIDE <= side <= LARGEST for side in size):
        raise HandBenchError(
            f"Cannot render at {size[0]}x{size[1]}. Each side must be {MIN_SIDE} to {LARGEST} pixels."
        )
