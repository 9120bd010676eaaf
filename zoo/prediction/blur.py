"""Hiding hands."""

import math
from collections import deque
from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from PIL import Image

from hand_bench.inference.results import Result

_MARGIN = 0.25  # around each outline, as a fraction of its longer side
_MIN_MARGIN = 0.03  # as a fraction of the image's side
_CELLS_PER_HAND = 3  # the largest hand is reduced to this many cells of color across
_FRAMES_BEFORE = 5  # a hand is hidden this long before it is first detected
_FRAMES_AFTER = 15  # and this long after it is lost


def hide_hands(results: Iterable[Result]) -> Iterator[tuple[Result, np.ndarray]]:
    """Yield each result with its pixels blurred wherever it or a neighboring frame has a hand."""
    pending: deque[Result] = deque()
    outlines: deque[list[np.ndarray]] = deque(maxlen=_FRAMES_AFTER + 1 + _FRAMES_BEFORE)

    def blur_oldest() -> tuple[Result, np.ndarray]:
        result = pending.popleft()
        return result, _blur_outlines(result.pixels, [outline for frame in outlines for outline in frame])

    for result in results:
        pending.append(result)
        outlines.append(_find_outlines(result))
        if len(pending) > _FRAMES_BEFORE:
            yield blur_oldest()
    while pending:
        yield blur_oldest()


def _find_outlines(result: Result) -> list[np.ndarray]:
    """Return the convex hull of each hand's joints and of every region of hand pixels, even a speck.

    Coordinates are fractions of the width and height, since a stream may change its size.
    """
    is_hand = cv2.LUT(result.mask, np.isin(np.arange(256), result.schema.hand_ids).astype(np.uint8))
    point_sets = [*cv2.findContours(is_hand, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]]
    point_sets += [hand.joints[:, :2].copy() for hand in result.hands if hand.joints is not None]
    return [cv2.convexHull(points) / result.mask.shape[::-1] for points in point_sets]


def _blur_outlines(pixels: np.ndarray, outlines: list[np.ndarray]) -> np.ndarray:
    if not outlines:
        return pixels
    size = pixels.shape[1::-1]
    outlines = [(outline * size).round().astype(np.int32) for outline in outlines]
    extents = [max(cv2.boundingRect(outline)[2:]) for outline in outlines]
    min_margin = _MIN_MARGIN * math.sqrt(math.prod(size))
    is_hidden = np.zeros(pixels.shape[:2], np.uint8)
    for outline, extent in zip(outlines, extents, strict=True):
        cv2.fillConvexPoly(is_hidden, outline, (255,))
        cv2.polylines(is_hidden, [outline], True, (255,), 2 * math.ceil(max(_MARGIN * extent, min_margin)))
    # Averaging whole cells discards the detail, whereas a Gaussian blur can be partly inverted.
    cell_side = math.ceil(max(max(extents) / _CELLS_PER_HAND, 2 * min_margin))
    cells = np.asarray(Image.fromarray(pixels).reduce(cell_side))
    return cv2.copyTo(cv2.resize(cells, size), is_hidden, pixels.copy())
