"""The sizes at which a network sees images. A size is always (height, width)."""

from collections.abc import Sequence

import numpy as np

from hand_bench.errors import HandBenchError

Size = tuple[int, int]

SIDES = range(16, 4097)
MAX_UNRECORDED_RESOLUTION = 640
"""Outside the benchmark, weights with no working resolution see an image at no more than this one."""


def compute_working_size(size: Size, resolution: float) -> Size:
    """The size with the proportions of `size` and the area of a square of side `resolution`.

    Each side is a multiple of 16 from 32 to 4096: (3000, 4000) at 224 gives (192, 256).
    """
    scale = resolution / (size[0] * size[1]) ** 0.5
    height, width = (min(max(round(length * scale / 16) * 16, 32), SIDES[-1]) for length in size)
    return height, width


def limit_size(size: Size, resolution: int) -> Size:
    """`size`, or its working size if it exceeds the area of a square of side `resolution` or 4096 pixels."""
    is_larger = size[0] * size[1] > resolution**2 or max(size) > SIDES[-1]
    return compute_working_size(size, resolution) if is_larger else size


def validate_size(size: Sequence[int]) -> Size:
    """A size that a user gave. Raises if it is outside the limits."""
    if np.shape(size) != (2,) or not all(length in SIDES for length in size):
        raise HandBenchError(f"A size is (height, width), each {SIDES[0]} to {SIDES[-1]}, not {size}.")
    return int(size[0]), int(size[1])
