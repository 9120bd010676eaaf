"""Arithmetic on coarse C x h x w logits, which never holds them at an image's full size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hand_bench.inference.rois import Box, intersect_boxes
from hand_bench.inference.sizes import Size

_MIN_PROBABILITY = 1e-30  # keeps the logit of a class without parts finite
_MAX_CHUNK_VALUES = 2**20


class LogitLayer(NamedTuple):
    """The logits that one pass gives for a rectangle of an image."""

    logits: np.ndarray
    bounds: Sequence[float]
    """Left, top, right and bottom."""
    weight: float = 1.0
    feather: float = 0.0
    """The fraction of each side over which the weight rises from the edge."""


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Probabilities along axis 0."""
    exponentials = np.exp(logits - logits.max(0))
    return exponentials / exponentials.sum(0)


def merge_classes(logits: np.ndarray, table: np.ndarray, class_count: int) -> np.ndarray:
    """Logits in a coarser schema, in which each class has the summed probability of its parts."""
    membership = (table[: len(logits)] == np.arange(class_count)[:, None]).astype(np.float32)
    return np.log(np.maximum(np.tensordot(membership, compute_softmax(logits), 1), _MIN_PROBABILITY))


def resize_argmax(logits: np.ndarray, size: Size) -> np.ndarray:
    """The uint8 argmax of logits after a bilinear resize to `size`.

    A class that wins at both ends of a linear interpolation wins throughout, so only the cells whose
    corners disagree are interpolated.
    """
    scores = np.ascontiguousarray(logits.transpose(1, 2, 0))
    coarse = scores.argmax(2).astype(np.uint8)
    if coarse.shape == tuple(size):
        return coarse
    tops, _, row_weights = _compute_taps(len(coarse), size[0])
    lefts, rights, column_weights = _compute_taps(coarse.shape[1], size[1])
    rows, starts, counts = np.unique(tops, return_index=True, return_counts=True)
    below = np.minimum(rows + 1, len(coarse) - 1)
    labels = coarse[rows].take(lefts, 1)
    is_mixed = coarse[rows] != coarse[below]
    is_mixed = is_mixed.take(lefts, 1) | is_mixed.take(rights, 1) | (labels != coarse[rows].take(rights, 1))
    mask = labels.repeat(counts, 0)
    mixed, chunk_size = np.flatnonzero(is_mixed), _MAX_CHUNK_VALUES // len(logits)
    for start in range(0, len(mixed), chunk_size):
        cells, x = np.divmod(mixed[start : start + chunk_size], size[1])
        weights = column_weights[x, None]
        upper, lower = (
            scores[y, lefts[x]] * (1 - weights) + scores[y, rights[x]] * weights
            for y in (rows[cells], below[cells])
        )
        first, last = upper.argmax(1), lower.argmax(1)
        varying = np.flatnonzero(first != last)
        upper, lower = upper[varying], lower[varying]
        for offset in range(counts[cells].max()):
            y = starts[cells] + np.minimum(offset, counts[cells] - 1)
            weights = row_weights[y[varying], None]
            first[varying] = (upper * (1 - weights) + lower * weights).argmax(1)
            mask[y, x] = first
    return mask


def blend_layers(layers: Sequence[LogitLayer], box: Box, grid: Size, image_size: Size) -> np.ndarray:
    """The weighted mean of the layers on a grid that covers `box`. One layer must cover all of it."""
    total, weights = np.zeros((len(layers[0].logits), *grid), np.float32), np.zeros(grid, np.float32)
    for layer in layers:
        if intersect_boxes(layer.bounds, box):
            # Resampling and feathering are separable, so each axis is one matrix product.
            rows, vertical = _compute_axis_weights(layer, 0, box, grid[0], image_size[0])
            columns, horizontal = _compute_axis_weights(layer, 1, box, grid[1], image_size[1])
            total[:, rows, columns] += layer.weight * vertical @ layer.logits @ horizontal.T
            weights[rows, columns] += layer.weight * np.outer(vertical.sum(1), horizontal.sum(1))
    return total / weights


def _compute_axis_weights(
    layer: LogitLayer, axis: int, box: Box, cell_count: int, image_length: int
) -> tuple[slice, np.ndarray]:
    """The grid cells that a layer covers along one axis, and their weights on the layer's own cells."""
    (start, end), (box_start, box_end) = layer.bounds[1 - axis :: 2], box[1 - axis :: 2]
    centers = box_start + (np.arange(cell_count) + 0.5) * (box_end - box_start) / cell_count
    covered = slice(*np.searchsorted(centers, (start, end)))
    centers, source_count = centers[covered], layer.logits.shape[1 + axis]
    feather = np.minimum(centers - start, end - centers) / max(layer.feather * (end - start), 1e-9)
    pitch = (end - start) / source_count
    margin = min(pitch, image_length) / 2  # keeps the cells at the image's edge clear of a crop's padding
    positions = ((centers.clip(margin, image_length - margin) - start) / pitch - 0.5).clip(
        0, source_count - 1
    )
    taps = (1 - np.abs(positions[:, None] - np.arange(source_count))).clip(0)
    return covered, (feather.clip(0, 1)[:, None] * taps).astype(np.float32)


def _compute_taps(source: int, target: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each output row or column, the two inputs that it interpolates and the second one's weight."""
    positions = ((np.arange(target) + 0.5) * (source / target) - 0.5).clip(0, source - 1)
    first = positions.astype(np.intp)
    return first, np.minimum(first + 1, source - 1), (positions - first).astype(np.float32)
