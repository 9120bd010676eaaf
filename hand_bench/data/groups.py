"""Frame groups: the frames that show one scene. Splits, intervals and the leak check all use them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import datasets
import numpy as np
from PIL import Image

from hand_bench.data.registry import DATASETS
from hand_bench.data.sample_ids import get_frame_id, hash_to_fraction
from hand_bench.data.splits import Sample, SplitInfo, hash_image_file, iterate_samples, read_column
from hand_bench.io.files import get_cache_directory, write_text
from hand_bench.io.fingerprints import PREFIX, FingerprintIndex, compute_fingerprint, group_fingerprints
from hand_bench.runtime.terminal import track_progress
from hand_bench.runtime.threads import thread_map

TEST_FRACTION = 0.2

_NUMBERED_STEM = re.compile(r"(.+)_[0-9]{6}")
_DATE_AND_TIME = re.compile(r"(?:.*\D)?(?:19|20)\d{6}_(?:0[4-9]|1\d|2[0-3])(?:[0-5]\d){2}")


def group_frames(ids: Sequence[str], fingerprints: Sequence[str]) -> list[int]:
    """Return, for each frame, the index of its group's first frame in the natural order of `ids`."""

    def make_natural_key(index: int) -> tuple[list[str], str]:
        return [run.zfill(20) for run in re.split(r"([0-9]+)", ids[index].casefold())], ids[index]

    order = sorted(range(len(ids)), key=make_natural_key)
    labels = group_fingerprints([fingerprints[index] for index in order])
    groups = dict(zip(order, labels, strict=True))
    return [order[groups[index]] for index in range(len(ids))]


def compute_frame_groups(dataset: datasets.Dataset, fingerprints: Sequence[str] | None = None) -> list[str]:
    """Return, for each sample, the id of the first frame of its group.

    The groups are those of the stored images, whatever transform the dataset has. Without `fingerprints`,
    one for each sample, the images are decoded, and the result is cached for a dataset from `load`.
    """
    dataset = dataset.with_format(None)
    ids, info = [str(value) for value in read_column(dataset, "id")], SplitInfo.of(dataset)
    if info and info.dataset in DATASETS and DATASETS[info.dataset].photographs is False:
        return list(map(get_frame_id, ids))  # each rendered frame has its own scene

    def compute_groups() -> list[int]:
        computed = thread_map(lambda sample: compute_fingerprint(sample.image()), iterate_samples(dataset))
        return group_frames(ids, fingerprints or list(track_progress(computed, "Comparing frames", len(ids))))

    return [ids[first] for first in load_cached_groups(dataset, dataset._fingerprint, compute_groups)]


def load_cached_groups[T](dataset: datasets.Dataset, key: str, compute: Callable[[], list[T]]) -> list[T]:
    """Return `compute()`, cached under `key` beside the dataset's table if that is one of ours.

    Our tables are replaced when their source files change. Another table's images may be edited in place.
    """
    tables = [Path(file["filename"]) for file in dataset.cache_files]
    if not tables or not all(table.is_relative_to(get_cache_directory()) for table in tables):
        return compute()
    path = tables[0].with_name(f"groups-1-{key}.json")
    if not path.exists():
        write_text(path, json.dumps(compute()))
    return json.loads(path.read_bytes())


def group_by_names(ids: Sequence[str], fingerprints: Sequence[str]) -> list[str]:
    """Return release 0.2's group names, from name prefixes and near-copies, for the data that it split."""
    index, firsts = FingerprintIndex(fingerprints, tolerance_scale=2), dict[str, int]()
    labels = np.arange(len(ids))
    for frame, (sample_id, fingerprint) in enumerate(zip(ids, fingerprints, strict=True)):
        linked = np.unique(
            labels[[firsts.setdefault(_get_prefix(sample_id), frame), *index.matches(fingerprint)]]
        )
        labels[np.isin(labels, linked[1:])] = linked[0]
    names = dict(sorted(zip(labels.tolist(), map(_get_prefix, ids), strict=True), reverse=True))
    return [names[label] for label in labels.tolist()]


def _get_prefix(sample_id: str) -> str:
    """Return the id's stem without a six-digit frame number. A camera's date and time is no such number."""
    directory, _, stem = get_frame_id(sample_id).rpartition("/")
    match = _NUMBERED_STEM.fullmatch(stem)
    return (
        match[1] if match and (directory.endswith(match[1]) or not _DATE_AND_TIME.fullmatch(stem)) else stem
    )


def assign_default_splits(ids: Sequence[str], groups: Sequence[int]) -> list[str]:
    """Return `train` or `test` for each frame, by a hash of its group's key. `groups` are `group_frames`."""
    stems = [get_frame_id(sample_id).rpartition("/")[2] for sample_id in ids]
    prefixes = list(map(_get_prefix, ids))
    prefix_groups, members = defaultdict(set), defaultdict(list)
    for index, group in enumerate(groups):
        prefix_groups[prefixes[index]].add(group)
        members[group].append(index)

    def get_frame_key(index: int) -> str:
        """Names choose only the hashed key, which omits a frame number so that adding frames moves none."""
        is_sampled_video = ids[index].rpartition("/")[0].rpartition("/")[2] == prefixes[index]  # `annotate`
        return (
            prefixes[index] if is_sampled_video or len(prefix_groups[prefixes[index]]) == 1 else stems[index]
        )

    keys = {group: min(map(get_frame_key, indices)) for group, indices in members.items()}
    key_counts = Counter(keys.values())
    sequences = [group for group, indices in members.items() if len({stems[i] for i in indices}) > 1]
    for group in sequences:
        if key_counts[keys[group]] > 1 and keys[group] == stems[group]:  # vidA/000001 and vidB/000001
            keys[group] = ids[group]
    return assign_splits_by_hash(ids, [keys[group] for group in groups], has_sequences=bool(sequences))


def assign_splits_by_hash(ids: Sequence[str], keys: Sequence[str], has_sequences: bool = False) -> list[str]:
    """Return `test` for the frames whose key hashes below `TEST_FRACTION`, and `train` for the others."""
    fractions = {key: hash_to_fraction(key, "folder") for key in keys}
    test_count = sum(fraction < TEST_FRACTION for fraction in fractions.values())
    if has_sequences or any(not get_frame_id(each).endswith(_get_prefix(each)) for each in ids):
        test_count = min(max(test_count, 1), len(fractions) - 1)  # a few videos may all hash to one side
    test_keys = set(sorted(fractions, key=fractions.__getitem__)[:test_count])
    return ["test" if key in test_keys else "train" for key in keys]


class TrainingFrameIndex:
    """The frames that a model was trained on, from its `trained_frames`: fingerprints and file hashes."""

    def __init__(self, trained_frames: Collection[str]) -> None:
        self._file_hashes = {line for line in trained_frames if not line.startswith(PREFIX)}
        self._fingerprints = sorted(line for line in trained_frames if line.startswith(PREFIX))
        self._index = FingerprintIndex(self._fingerprints)

    def contains(self, sample: Sample, image: Image.Image) -> bool:
        """Return whether the sample is a training frame, or a re-encoded, resized or mirrored copy of one."""
        if self._file_hashes and hash_image_file(sample.image_bytes()) in self._file_hashes:
            return True
        return bool(self._fingerprints and self._index.matches(compute_fingerprint(image)))

    def find_shared_scenes(self, fingerprints: Sequence[str]) -> list[bool]:
        """Return, for each fingerprint, whether its frame is in one group with a training frame."""
        labels = group_fingerprints([*self._fingerprints, *fingerprints])
        return [label < len(self._fingerprints) for label in labels[len(self._fingerprints) :]]
