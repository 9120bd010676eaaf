"""The pixel counts from which every score follows: the confusion matrix, and those of Boundary IoU."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hand_bench.errors import HandBenchError
from hand_bench.schemas import IGNORE

_CHUNK_PIXELS = 2**20
"""Pixels counted at once. Counting needs up to 24 bytes for each, too much for a large image."""
BOUNDARY_WIDTH = 0.02
"""As a fraction of the image's diagonal: the default of Cheng et al."""


class ConfusionMatrix:
    """Pixel counts over a whole split: `counts[truth, prediction]`, in int64.

    Args:
        classes: The number of classes. Pixels whose truth is 255 are not counted.

    Example:
        matrix = hand_bench.ConfusionMatrix(14)
        matrix.update(truth=masks, prediction=logits.argmax(1))
        print(matrix.miou)
    """

    def __init__(self, classes: int) -> None:
        if not 1 <= classes <= IGNORE:
            raise HandBenchError(f"A confusion matrix has 1 to 255 classes, not {classes}.")
        self.classes = classes
        self.counts = np.zeros((classes, classes), np.int64)

    @classmethod
    def from_counts(cls, counts: Any) -> "ConfusionMatrix":
        """A matrix with a copy of these classes x classes counts."""
        matrix = cls(len(counts))
        matrix.counts += np.asarray(counts, np.int64)
        return matrix

    def update(self, *, truth: Any, prediction: Any, name: object = None) -> None:
        """Add an image or a batch. If an id or a shape is wrong, this raises and adds nothing.

        Args:
            truth: An array or tensor of class ids, of any shape.
            prediction: The predicted ids, in the same shape.
            name: What an error message calls this image.
        """
        self.counts += self.count(truth=truth, prediction=prediction, name=name)

    def count(self, *, truth: Any, prediction: Any, name: object = None) -> np.ndarray:
        """The counts that `update` would add."""
        prefix = f"{name}: " if name is not None else ""
        truth = to_integer_array(truth, f"{prefix}the truth")
        prediction = to_integer_array(prediction, f"{prefix}the prediction")
        if truth.shape != prediction.shape:
            raise HandBenchError(
                f"{prefix}the prediction has shape {prediction.shape}, but the truth has {truth.shape}. "
                "Give ids at the truth's own size."
            )
        truth, prediction, counts = truth.ravel(), prediction.ravel(), np.zeros_like(self.counts)
        for start in range(0, truth.size, _CHUNK_PIXELS):
            counts += self._count_chunk(
                truth[start : start + _CHUNK_PIXELS], prediction[start : start + _CHUNK_PIXELS], prefix
            )
        return counts

    @property
    def iou(self) -> np.ndarray:
        """By class; NaN for one in neither truth nor prediction."""
        hits = self.counts.diagonal()
        return divide_counts(hits, self.counts.sum(0) + self.counts.sum(1) - hits)

    @property
    def accuracy(self) -> np.ndarray:
        """By class; NaN for one that is not in the truth."""
        return divide_counts(self.counts.diagonal(), self.counts.sum(1))

    @property
    def miou(self) -> float:
        return average_defined(self.iou)

    @property
    def mean_accuracy(self) -> float:
        return average_defined(self.accuracy)

    @property
    def pixel_accuracy(self) -> float:
        total = int(self.counts.sum())
        return int(self.counts.trace()) / total if total else float("nan")

    def _count_chunk(self, truth: np.ndarray, prediction: np.ndarray, prefix: str) -> np.ndarray:
        truth, prediction, lengths = _encode_runs(truth, prediction)
        if self._are_class_ids(truth):
            self._check_ids(prediction, f"{prefix}the prediction")
        else:
            scored = truth != IGNORE
            # A prediction may be 255 only where the truth is.
            self._check_ids(prediction[scored | (prediction != IGNORE)], f"{prefix}the prediction")
            truth, prediction = truth[scored], prediction[scored]
            lengths = None if lengths is None else lengths[scored]
            self._check_ids(truth, f"{prefix}the truth")
        cells = truth.astype(np.intp) * self.classes + prediction.astype(np.intp)
        counts = np.bincount(cells, lengths, self.classes**2).astype(np.int64)
        return counts.reshape(self.classes, self.classes)

    def _are_class_ids(self, ids: np.ndarray) -> bool:
        return ids.size == 0 or bool(ids.max() < self.classes and (ids.dtype.kind == "u" or ids.min() >= 0))

    def _check_ids(self, ids: np.ndarray, name: str) -> None:
        if not self._are_class_ids(ids):
            invalid = ids.max() if ids.max() >= self.classes else ids.min()
            raise HandBenchError(f"{name} holds id {invalid}, but the classes are 0 to {self.classes - 1}.")


def average_defined(values: np.ndarray) -> float:
    """The mean of the values that are not NaN, or NaN if there are none."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else float("nan")


def divide_counts(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)


def to_integer_array(values: Any, name: str) -> np.ndarray:
    """An array, a list or a tensor on any device, as an array of integers."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    array = np.asarray(values)
    if array.dtype.kind == "b":
        return array.astype(np.uint8)
    if array.dtype.kind not in "iu":
        raise HandBenchError(f"{name} holds {array.dtype} values, not class ids. Take the argmax first.")
    return array


def _encode_runs(truth: np.ndarray, prediction: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
    """Run-length encode both masks together. Real masks have few runs; noisy ones are left as they are."""
    change = np.ones(truth.size + 1, bool)
    np.not_equal(truth[1:], truth[:-1], out=change[1:-1])
    change[1:-1] |= prediction[1:] != prediction[:-1]
    if np.count_nonzero(change) > truth.size // 4:
        return truth, prediction, None
    edges = np.flatnonzero(change)
    starts = edges[:-1]
    return truth[starts], prediction[starts], edges[1:] - starts


def count_boundary_pixels(truth: np.ndarray, prediction: np.ndarray, class_ids: Sequence[int]) -> np.ndarray:
    """(Intersection, union) x `class_ids` of two uint8 masks' boundary regions, for Boundary IoU.

    A class's boundary region is its pixels within `BOUNDARY_WIDTH` of its contour (Cheng et al., CVPR 2021).
    As in their code, distance is chessboard distance, and the image's edge is a contour.
    """
    import cv2

    side = 2 * max(1, round(BOUNDARY_WIDTH * math.hypot(*truth.shape))) + 1
    kernel = np.ones((side, side), np.uint8)
    table = np.zeros(256, np.uint8)
    table[list(class_ids)] = range(1, len(class_ids) + 1)
    masks: list[np.ndarray] = [cv2.LUT(mask, table) for mask in (truth, prediction)]
    masks[1][truth == IGNORE] = 0  # so that an ignored region gives both masks the same contour
    left, top, width, height = cv2.boundingRect(masks[0] | masks[1])
    regions = [mask[top : top + height, left : left + width] for mask in masks]
    for region in regions if width else ():
        lowest = cv2.erode(region, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
        region[lowest == cv2.dilate(region, kernel)] = 0
    true, predicted, hits = (
        np.bincount(labels[labels > 0], minlength=len(class_ids) + 1)[1:]
        for labels in (*regions, regions[0][regions[0] == regions[1]])
    )
    return np.array([hits, true + predicted - hits])
