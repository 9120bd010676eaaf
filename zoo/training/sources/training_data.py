"""A run's dataset, and its division into training and validation frames."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np

from hand_bench.data.groups import compute_frame_groups
from hand_bench.data.registry import DatasetOptions, get_dataset_entry, get_dataset_name, load, load_splits
from hand_bench.data.sample_ids import get_frame_id, hash_to_fraction
from hand_bench.data.splits import (
    Sample,
    has_transform,
    hash_image_file,
    hash_mask_file,
    iterate_samples,
    read_column,
    resolve_split,
    select_as_split,
)
from hand_bench.errors import HandBenchError, make_no_foreground_error
from hand_bench.inference.sizes import Size
from hand_bench.io.files import StrPath, compute_sha256, list_files
from hand_bench.io.fingerprints import compute_fingerprint
from hand_bench.io.images import IMAGE_SUFFIXES
from hand_bench.runtime.terminal import track_progress
from hand_bench.runtime.threads import thread_map
from hand_bench.schemas import IGNORE, SCHEMAS, Schema, get_schema

MAX_VALIDATION_FRAMES = 300


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    name: str
    schema: Schema
    identity: dict[str, Any]
    """Stored in run.json. It differs whenever the training data does."""
    frames: datasets.Dataset | None = None
    """The stored training frames, or None if they are rendered."""
    image_sizes: Sequence[Size] = ()
    backgrounds: StrPath | None = None
    load_validation: Callable[[], datasets.Dataset] | None
    validation_split: str = "val"
    """`train` if the model has trained on the validation frames, as when none could be held out."""
    shared_scene_count: int = 0
    """The number of training frames whose scene is also in another of the user's own splits."""
    trained_frames: frozenset[str] = frozenset()
    """The file hashes and pixel fingerprints of `frames`."""


def open_dataset(
    dataset: str | datasets.Dataset, split: str, options: DatasetOptions, backgrounds: StrPath | None = None
) -> "RenderedDataset | StoredDataset":
    if isinstance(dataset, str) and get_dataset_entry(dataset).built_in:
        if split != "train" or options.root is not None:
            raise HandBenchError(f"Training on {dataset} renders new frames; it takes no split or root.")
        return RenderedDataset(get_dataset_name(dataset), options, backgrounds)
    if backgrounds is not None:
        raise HandBenchError("Backgrounds apply only to synth-finger and synth-parsing, which are rendered.")
    return StoredDataset(dataset, split, options)


class RenderedDataset:
    def __init__(self, name: str, options: DatasetOptions, backgrounds: StrPath | None) -> None:
        entry, digest = get_dataset_entry(name), None
        self.schema = get_schema(options.schema or str(entry.schema))
        SCHEMAS["parts"].merge_table(self.schema)  # raises unless the renderer's labels merge into it
        if backgrounds is not None:
            files = list_files(Path(backgrounds).expanduser(), IMAGE_SUFFIXES, recursive=True)
            digest = compute_sha256(str([(file.name, file.stat().st_size) for file in files]).encode())
        self._data = TrainingData(
            name=name,
            schema=self.schema,
            identity={"dataset": name, "version": entry.version, "backgrounds": digest},
            backgrounds=backgrounds,
            load_validation=functools.cache(lambda: load(name, "val", schema=self.schema)),
        )

    def split(self, *_: object) -> TrainingData:
        return self._data


class StoredDataset:
    """Reads every frame once, so that `split` is cheap."""

    def __init__(self, source: str | datasets.Dataset, split: str, options: DatasetOptions) -> None:
        self._dataset, self._info = dataset, info = resolve_split(source, split, options)
        self.schema = info.schema
        if "test" in info.split.split("+"):
            raise HandBenchError(f"The test split of {info.dataset} is for scoring. Train on another.")
        if info.at_points:
            raise HandBenchError(f"{info.dataset} labels only a few points a frame, so it is for scoring.")
        self._validation = _load_validation_split(source, options) if split == "train" else None
        for frames, name in ((dataset, info.dataset), (self._validation, f"the val split of {info.dataset}")):
            if frames is not None and not _has_foreground(frames, info.schema):
                raise make_no_foreground_error(name)
        self._frames = self._transformed_frames = _describe_frames(dataset.with_format(None))
        if has_transform(dataset):
            self._transformed_frames = _describe_frames(dataset)

    def split(
        self, hold_out: float, resumed_digest: str | None = None, resumed_frames: Collection[str] = ()
    ) -> TrainingData:
        """Hold out the fraction `hold_out` for validation, unless the dataset has a `val` split.

        A resumed run keeps its split: the frames in `resumed_frames`, if they have `resumed_digest`.
        """
        dataset, info, frames, validation = self._dataset, self._info, self._frames, self._validation
        kept, validation_split = list(range(len(frames))), "val"
        if validation is None and hold_out:
            held = [index for index in kept if frames[index].image_hash not in resumed_frames]
            if self._compute_digest(sorted({*kept} - {*held})) != resumed_digest:
                groups = compute_frame_groups(dataset, [frame.fingerprint for frame in frames])
                held = select_validation_indices(read_column(dataset, "id"), groups, hold_out)
            rest = sorted({*kept} - {*held})
            parts = (
                select_as_split(dataset, info, rest, info.split),
                select_as_split(dataset, info, held, "val"),
            )
            if all(_has_foreground(part, info.schema) for part in parts):
                (dataset, validation), kept = parts, rest
            else:
                stride = math.ceil(len(kept) / MAX_VALIDATION_FRAMES)
                validation, validation_split = (
                    select_as_split(dataset, info, kept[::stride], "train"),
                    "train",
                )
        identity = {"dataset": info.dataset, "split": info.split, "frames": len(kept)}
        transform = self._dataset._fingerprint if has_transform(dataset) else None
        seen = [table[index] for table in (frames, self._transformed_frames) for index in kept]
        return TrainingData(
            name=info.dataset,
            schema=info.schema,
            identity=identity | {"digest": self._compute_digest(kept), "transform": transform},
            frames=dataset,
            image_sizes=[self._transformed_frames[index].size for index in kept],
            load_validation=None if validation is None else lambda: validation,
            validation_split=validation_split,
            shared_scene_count=info.shared_scene_count,
            trained_frames=frozenset(key for frame in seen for key in (frame.image_hash, frame.fingerprint)),
        )

    def _compute_digest(self, indices: Sequence[int]) -> str:
        return compute_sha256(str([self._frames[index][:2] for index in indices]).encode())


def select_validation_indices(
    sample_ids: Sequence[object], groups: Sequence[str], fraction: float
) -> list[int]:
    """Select whole groups in the order of a hash of their names, and return their samples' indices.

    A group that would exceed twice the target count is skipped. If all are skipped, the smallest is
    selected. A single group cannot be divided without a leak, so it gives an empty list.
    """
    frames = defaultdict(set)  # a frame and its mirror count once
    for sample_id, group in zip(sample_ids, groups, strict=True):
        frames[group].add(get_frame_id(str(sample_id)))
    if len(frames) < 2:
        return []
    total = sum(map(len, frames.values()))
    target_count = min(max(1, round(fraction * total)), MAX_VALIDATION_FRAMES)
    ranked = sorted(frames, key=lambda group: hash_to_fraction(group, "val"))
    selected, count = set(), 0
    for group in ranked:
        if count < target_count and count + len(frames[group]) <= min(2 * target_count, total - 1):
            selected.add(group)
            count += len(frames[group])
    selected = selected or {min(ranked, key=lambda group: len(frames[group]))}
    return [index for index, group in enumerate(groups) if group in selected]


def _load_validation_split(
    source: str | datasets.Dataset, options: DatasetOptions
) -> datasets.Dataset | None:
    if not isinstance(source, str):
        return None
    entry = get_dataset_entry(source)
    if entry.benchmark and "val" not in entry.splits:
        return None
    return load_splits(source, "val" if entry.benchmark else None, options).get("val")


def _has_foreground(dataset: datasets.Dataset, schema: Schema) -> bool:
    empty_ids = (IGNORE,) if 0 in schema.hand_ids else (0, IGNORE)
    return any(not np.isin(sample.mask(), empty_ids).all() for sample in iterate_samples(dataset))


class _FrameDescription(NamedTuple):
    image_hash: str
    mask_hash: str
    fingerprint: str
    size: Size


def _describe_frames(dataset: datasets.Dataset) -> list[_FrameDescription]:
    def describe_frame(sample: Sample) -> _FrameDescription:
        image = sample.image()
        hashes = hash_image_file(sample.image_bytes()), hash_mask_file(sample)
        return _FrameDescription(*hashes, compute_fingerprint(image), (image.height, image.width))

    descriptions = thread_map(describe_frame, iterate_samples(dataset), chunk=2)
    return list(track_progress(descriptions, "Checking frames", len(dataset)))
