"""Collecting the counts and digests of a split, in any order and from any number of processes."""

import hashlib
import importlib.metadata
import platform
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from hand_bench.data.splits import SplitInfo
from hand_bench.errors import HandBenchError, make_no_foreground_error
from hand_bench.evaluation.confusion import ConfusionMatrix, count_boundary_pixels
from hand_bench.evaluation.result import PerImage, Result, compute_image_totals, compute_scores

_STRIP_PIXELS = 2**18


def hash_pixels(pixels: np.ndarray) -> bytes:
    """The hash of a decoded uint8 mask or image, which does not depend on how its file was saved."""
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.digest()


def hash_image(image: Image.Image) -> bytes:
    """`hash_pixels` of an RGB image, taken strip by strip so that a large one is never copied whole."""
    digest = hashlib.sha256(str((image.height, image.width, 3)).encode())
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        digest.update(image.crop((0, top, image.width, min(top + rows, image.height))).tobytes())
    return digest.digest()


def hash_split(by_id: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for sample_id in sorted(by_id):
        digest.update(sample_id.encode() + b"\0" + by_id[sample_id])
    return digest.hexdigest()


@dataclass(frozen=True)
class SampleCounts:
    """All that is kept of one sample."""

    id: str
    counts: np.ndarray
    mask_digest: bytes
    image_digest: bytes | None = None
    boundary_counts: np.ndarray | None = None


class MetricAccumulator:
    """The running totals of a split, from which its result is made."""

    def __init__(self, info: SplitInfo, boundary: bool = False) -> None:
        self.info = info
        self.matrix = ConfusionMatrix(len(info.schema))
        self._boundary_counts: Any = (
            np.zeros((2, len(info.schema.hand_ids)), np.int64) if boundary and not info.at_points else None
        )
        self._totals: dict[str, np.ndarray] = {}
        self._masks: dict[str, bytes] = {}
        self._images: dict[str, bytes] = {}

    def count(
        self,
        sample_id: str,
        truth: np.ndarray,
        prediction: np.ndarray,
        name: object,
        digests: tuple[bytes, bytes] | None = None,
    ) -> SampleCounts:
        """One sample's counts, for `add`. This changes nothing, so several threads may call it at once."""
        counts = self.matrix.count(truth=truth, prediction=prediction, name=name)
        boundary_counts = None
        if self._boundary_counts is not None:
            prediction = prediction.astype(np.uint8, copy=False)
            boundary_counts = count_boundary_pixels(truth, prediction, self.info.schema.hand_ids)
        mask_digest, image_digest = digests or (hash_pixels(truth), None)
        return SampleCounts(sample_id, counts, mask_digest, image_digest, boundary_counts)

    def add(self, sample: SampleCounts) -> None:
        self._check_unique([sample.id])
        self.matrix.counts += sample.counts
        self._totals[sample.id] = compute_image_totals(sample.counts).astype(np.uint32)
        self._masks[sample.id] = sample.mask_digest
        if sample.image_digest is not None:
            self._images[sample.id] = sample.image_digest
        if self._boundary_counts is not None:
            self._boundary_counts += sample.boundary_counts

    def merge(self, other: "MetricAccumulator") -> None:
        self._check_unique(other._totals)
        self.matrix.counts += other.matrix.counts
        self._totals |= other._totals
        self._masks |= other._masks
        self._images |= other._images
        if self._boundary_counts is not None:
            self._boundary_counts += other._boundary_counts

    def make_result(self, libraries: Iterable[str] = (), **fields: Any) -> Result:
        info, ids = self.info, sorted(self._totals)
        if not ids:
            raise HandBenchError(f"The {info.split} split of {info.dataset} has no samples to score.")
        background_only = 0 not in info.schema.hand_ids and not self.matrix.counts[1:].any()
        if background_only or not self.matrix.counts.any():
            raise make_no_foreground_error(info.dataset)
        packages = ("hand-bench", "numpy", "pillow", *libraries)
        boundary_counts = None if self._boundary_counts is None else self._boundary_counts.tolist()
        names, hand_ids = info.schema.names, list(info.schema.hand_ids)
        return Result(
            dataset=info.dataset,
            dataset_version=info.version,
            split=info.split,
            schema=info.schema.name,
            samples=len(ids),
            partial=len(ids) != info.size,
            at_points=info.at_points,
            digest=hash_split(self._masks),
            image_digest=hash_split(self._images) if self._images else None,
            versions={"python": platform.python_version()}
            | {name: importlib.metadata.version(name) for name in packages},
            confusion=self.matrix.counts.tolist(),
            per_image=PerImage.pack(ids, np.stack([self._totals[sample_id] for sample_id in ids])),
            hand_ids=hand_ids,
            boundary_counts=boundary_counts,
            **compute_scores(self.matrix, names, hand_ids, info.at_points, boundary_counts),
            **fields,
        )

    def _check_unique(self, ids: Iterable[str]) -> None:
        for sample_id in ids:
            if sample_id in self._totals:
                raise HandBenchError(f"Sample {sample_id} appears twice, and would be counted twice.")
