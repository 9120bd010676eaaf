"""Ground truth at labelled points: a mask that has one pixel for each point, and ignores all the others."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hand_bench.schemas import IGNORE, Schema


class Point(NamedTuple):
    """A position in pixels, where the top left pixel spans 0 to 1, and the class that is there."""

    x: float
    y: float
    name: str


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def expand(self, margin: float) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def contains(self, x: float, y: float) -> bool:
        return self.left < x < self.right and self.top < y < self.bottom

    def list_background_points(self) -> list[Point]:
        """Return its four corners and the middles of its four sides."""
        xs = self.left, (self.left + self.right) / 2, self.right
        ys = self.top, (self.top + self.bottom) / 2, self.bottom
        return [Point(xs[i], ys[j], "background") for i in range(3) for j in range(3) if (i, j) != (1, 1)]


def draw_point_mask(points: Iterable[Point], size: tuple[int, int], schema: Schema) -> np.ndarray:
    """Return the mask at (height, width). Points outside it, or that disagree, are left out."""
    names: dict[tuple[int, int], set[str]] = {}
    for x, y, name in points:
        if 0 <= x < size[1] and 0 <= y < size[0]:
            names.setdefault((math.floor(y), math.floor(x)), set()).add(name)
    mask = np.full(size, IGNORE, np.uint8)
    for pixel, (name, *others) in names.items():
        if not others:
            mask[pixel] = schema.names.index(name)
    return mask
