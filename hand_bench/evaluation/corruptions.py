"""Seeded corruptions of a frame, for measuring robustness. The ground truth moves as the image does."""

import hashlib
import io
import math
from collections.abc import Callable

import numpy as np
from numpy.random import RandomState  # its stream is frozen across numpy's versions
from PIL import Image, ImageFilter

from hand_bench.io.masks import resize_mask
from hand_bench.schemas import IGNORE

VERSION = 1
"""Stored in results. Any change to what a corruption does needs a new version."""
ALL = "all"

Frame = tuple[Image.Image, np.ndarray]


def _shrink(image: Image.Image, mask: np.ndarray, rng: RandomState, at_points: bool) -> Frame:
    width, height = (max(1, length // 2) for length in image.size)
    left, top = rng.randint(image.width - width + 1), rng.randint(image.height - height + 1)
    canvas, moved = Image.new("RGB", image.size, (128, 128, 128)), np.full_like(mask, IGNORE)
    canvas.paste(image.resize((width, height), Image.Resampling.BILINEAR), (left, top))
    region = moved[top : top + height, left : left + width]
    if at_points:  # resampling would drop three points of four
        rows, columns = np.nonzero(mask != IGNORE)
        region[rows * height // image.height, columns * width // image.width] = mask[rows, columns]
    else:
        region[:] = resize_mask(mask, (height, width))
    return canvas, moved


def _rotate(image: Image.Image, mask: np.ndarray, rng: RandomState, at_points: bool) -> Frame:
    quarters = rng.randint(1, 4)
    return image.rotate(90 * quarters, expand=True), np.rot90(mask, quarters).copy()


def _blur(image: Image.Image, mask: np.ndarray, rng: RandomState, at_points: bool) -> Frame:
    return image.filter(ImageFilter.GaussianBlur(0.005 * math.hypot(*image.size))), mask


def _darken(image: Image.Image, mask: np.ndarray, rng: RandomState, at_points: bool) -> Frame:
    pixels = np.asarray(image) // 4 + rng.randint(-4, 5, (*mask.shape, 3), dtype=np.int8)
    return Image.fromarray(pixels.clip(0).astype(np.uint8)), mask


def _compress(image: Image.Image, mask: np.ndarray, rng: RandomState, at_points: bool) -> Frame:
    image.save(file := io.BytesIO(), "JPEG", quality=10)
    return Image.open(file).convert("RGB"), mask


def _desaturate(image: Image.Image, mask: np.ndarray, rng: RandomState, at_points: bool) -> Frame:
    return image.convert("L").convert("RGB"), mask


CORRUPTIONS: dict[str, Callable[[Image.Image, np.ndarray, RandomState, bool], Frame]] = {
    "small": _shrink,
    "turned": _rotate,
    "blur": _blur,
    "dark": _darken,
    "jpeg": _compress,
    "grey": _desaturate,
}


def corrupt_frame(name: str, sample_id: str, image: Image.Image, mask: np.ndarray, at_points: bool) -> Frame:
    """Apply a corruption. The seed depends only on `name` and `sample_id`, so all models get one frame."""
    seed = hashlib.sha256(f"{name} {VERSION} {sample_id}".encode()).digest()
    return CORRUPTIONS[name](image, mask, RandomState(int.from_bytes(seed[:4])), at_points)
