"""A directory's frames as splits, and the dataset `folder`. One pass validates them, and is cached."""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import datasets
from PIL import ImageOps

from hand_bench.data.custom.layouts import list_frames
from hand_bench.data.groups import (
    assign_default_splits,
    assign_splits_by_hash,
    group_by_names,
    group_frames,
    load_cached_groups,
)
from hand_bench.data.locations import MIRROR, encode_png, make_converted_address
from hand_bench.data.readers.listing import ListedFrame, Listing
from hand_bench.data.readers.validation_errors import (
    DatasetValidationError,
    ValidationIssue,
    map_collecting_issues,
)
from hand_bench.data.registry import Request
from hand_bench.data.sample import Row
from hand_bench.data.sample_ids import MIRROR_SUFFIX, get_frame_id
from hand_bench.data.split_info import ALL, SplitInfo, make_ids_unique, read_column
from hand_bench.data.splits import load_cached_split, make_row
from hand_bench.errors import HandBenchError, format_truncated_list
from hand_bench.io.fingerprints import compute_fingerprint
from hand_bench.runtime.terminal import track_progress

_SPLIT_ORDER = ("train", "val", "test", None)
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(train)|test|holdout|(?:val|valid|validation|eval|dev)(?:set)?(?![a-z]))"
)
_COLUMNS = {
    "model_labelled": datasets.Value("bool"),
    "drafted": datasets.Value("bool"),
    "pixels": datasets.Value("string"),
    "fingerprint": datasets.Value("string"),
}


def build_splits(request: Request, listing: Listing, *, mirrors: bool = False) -> dict[str, datasets.Dataset]:
    """Return the splits that `request` asks for. With `mirrors`, each frame is followed by its mirror.

    A listing that assigns no frame to any split gets the default split.
    """
    frames, stride = sorted(listing.frames, key=lambda frame: (frame.id, frame.path)), 2 if mirrors else 1
    if request.split != ALL and not request.default_split:
        _check_no_unread_split(listing)
    if listing.listed_splits and "train" not in listing.listed_splits:
        frames = [replace(frame, split=frame.split or "train") for frame in frames]
    has_splits = any(frame.split for frame in frames) or any(split for split, _ in listing.missing)
    table = _load_table(request, listing, frames, mirrors, has_splits and request.split != ALL)
    ids, fingerprints = [frame.id for frame in frames], read_column(table, "fingerprint")[::stride]
    groups = load_cached_groups(table, "scenes", lambda: group_frames([f.path for f in frames], fingerprints))
    if not has_splits:
        listing.split_notes.append("Frames that show the same scene stay in one split.")
        if request.settings.split_by_names:
            names = load_cached_groups(table, "names", lambda: group_by_names(ids, fingerprints))
            splits = assign_splits_by_hash(ids, names)
        else:
            splits = assign_default_splits(ids, groups)
        frames = [replace(frame, split=split) for frame, split in zip(frames, splits, strict=True)]
    divided = {} if request.entry.benchmark else _find_divided_groups(frames, groups)
    if divided:
        listing.warnings.append(
            "Your splits divide frames of the same scene, so they overestimate a model that is trained on "
            f"them: {format_truncated_list(list(divided.values()), 3)}."
        )
    order = sorted(range(len(frames)), key=lambda index: _SPLIT_ORDER.index(frames[index].split))
    counts = Counter(str(frames[index].split) for index in order)
    if (expected := request.split or "test") not in (ALL, *counts):
        sizes = ", ".join(f"{split} ({count:,})" for split, count in counts.items())
        message = " ".join(
            [
                f"{listing.source} has no frames in a split {expected!r}; it has {sizes}.",
                *listing.split_notes,
                f"Select one of those{' or all' * (not mirrors)}, add frames, or write {expected}.txt.",
            ]
        )
        if request.split:
            raise HandBenchError(message)
        listing.warnings.append(message)
    request.warnings.extend(listing.warnings)
    extra_columns = ["model_labelled"] if any(read_column(table, "drafted")) else []
    table = table.select_columns(["id", "image", "mask", *extra_columns])

    def select_split(split: str) -> datasets.Dataset:
        indices = [index for index in order if split in (ALL, frames[index].split)]
        missing_count = sum(split == ALL or owner in (split, None) for owner, _ in listing.missing)
        rows = table.select(
            [stride * i + step for i in indices for step in range(stride)], keep_in_memory=True
        )
        if split == ALL:
            rows = make_ids_unique(rows, [frames[index].split for index in indices])
        shared_count = 0 if split == ALL else sum(groups[index] in divided for index in indices)
        size = stride * (len(indices) + missing_count)
        return SplitInfo(
            request.name,
            request.entry.version,
            split,
            listing.schema,
            size,
            listing.at_points,
            shared_count,
            request.root,
        ).describe(rows)

    return {split: select_split(split) for split in ([request.split] if request.split else counts)}


def _check_no_unread_split(listing: Listing) -> None:
    """Raise if test frames that an unread file or a directory name marks could be assigned to `train`."""
    splits = {frame.split for frame in listing.frames}
    if None not in splits or "test" in splits or "train" in listing.listed_splits:
        return
    hint = "or pass --default-split (default_split=True) to ignore"
    if listing.unread_files:
        raise HandBenchError(
            f"{listing.source} has no test split that hand-bench reads, and has data files that it does not "
            f"read: {format_truncated_list([file.relative for file in listing.unread_files])}. If they hold "
            f"a split, list its frames in train.txt, val.txt and test.txt; {hint} them."
        )
    directories = sorted({part for frame in listing.frames for part in frame.id.split("/")[:-1]})
    matches = {bool(match[1]): name for name in directories if (match := _SPLIT_WORD.search(name.lower()))}
    if len(matches) == 2:
        raise HandBenchError(
            f"The directories {matches[True]!r} and {matches[False]!r} in {listing.source} are not read as "
            f"splits. Rename them to train, val or test, {hint} their names."
        )


def _load_table(
    request: Request, listing: Listing, frames: Sequence[ListedFrame], mirrors: bool, check_splits: bool
) -> datasets.Dataset:
    """Return the rows of all frames, or raise with every validation issue of the listing and its files."""
    issues = [*listing.issues, *_find_repeated_ids(frames)]
    if not request.partial or not frames:
        issues += [issue for _, issue in listing.missing]
    if check_splits:
        cause = (
            "in no split, though other frames are. Add it to a split's list or directory, or move it away."
        )
        issues += [ValidationIssue(cause, frame.path) for frame in frames if frame.split is None]
    if not frames:
        raise DatasetValidationError(issues or [ValidationIssue(f"{listing.source} has no labelled frames.")])

    def generate_rows() -> Iterator[Row]:
        hashes, read_issues = [], list[ValidationIssue]()
        checked = map_collecting_issues(
            lambda frame: (frame, _read_rows(frame, listing, mirrors)), frames, read_issues
        )
        for frame, rows in track_progress(checked, "Reading frames", len(frames)):
            hashes.append((frame, rows[0]["pixels"]))
            yield from rows
        if read_issues:
            raise DatasetValidationError(
                [*issues, *read_issues, *(_find_leaks(hashes) if check_splits else ())]
            )

    stride = 2 if mirrors else 1
    table = load_cached_split(
        SplitInfo(request.name, request.entry.version, ALL, listing.schema, stride * len(frames)),
        source=listing.source,
        versions=[*listing.versions, *(f"{frame.path}:{frame.id}" for frame in frames)],
        rows=generate_rows,
        columns=_COLUMNS,
    )
    if check_splits:
        issues += _find_leaks(zip(frames, read_column(table, "pixels")[::stride], strict=True))
    if issues:
        raise DatasetValidationError(issues)
    return table


def _read_rows(frame: ListedFrame, listing: Listing, mirrors: bool) -> list[Row]:
    if frame.path.encode(errors="replace").decode() != frame.path:  # a table holds only UTF-8
        cause = "the name is not UTF-8, as after unpacking an old zip. Rename it."
        raise DatasetValidationError([ValidationIssue(cause, frame.path)])
    (stored, image), mask, model_labelled = frame.read()
    extra = {
        "model_labelled": bool(model_labelled),
        "drafted": model_labelled is not None,
        "pixels": hashlib.sha1(image.tobytes(), usedforsecurity=False).hexdigest(),
        "fingerprint": compute_fingerprint(image),
    }
    rows = [make_row(frame.id, stored, mask, **extra)]
    if mirrors:
        mirror = (
            make_converted_address(MIRROR, stored)
            if isinstance(stored, str)
            else encode_png(ImageOps.mirror(image))
        )
        rows.append(make_row(frame.id + MIRROR_SUFFIX, mirror, listing.schema.mirror(mask), **extra))
    return rows


def _find_repeated_ids(frames: Sequence[ListedFrame]) -> Iterator[ValidationIssue]:
    for first, second in itertools.pairwise(sorted(frames, key=lambda frame: (frame.split or "", frame.id))):
        if (first.split, first.id) == (second.split, second.id):
            yield ValidationIssue(f"{first.path} and {second.path} have the same id. Remove or rename one.")


def _find_leaks(hashes: Iterable[tuple[ListedFrame, str]]) -> Iterator[ValidationIssue]:
    """Yield an issue for each frame whose exact pixels, or whose mirror, are in another split too."""
    by_pixels, by_id = dict[str, ListedFrame](), {}
    for frame, pixels in sorted(hashes, key=lambda pair: _SPLIT_ORDER.index(pair[0].split)):
        by_id[frame.split, frame.id] = frame
        first = by_pixels.setdefault(pixels, frame)
        if frame.split and first.split != frame.split:
            yield ValidationIssue(
                f"{first.path} ({first.split}) and {frame.path} ({frame.split}) are the same image. "
                "Remove one, or list both in one split."
            )
    for (split, sample_id), mirror in by_id.items():
        if split and (split, get_frame_id(sample_id)) not in by_id:
            for other in _SPLIT_ORDER[:-1]:
                if original := by_id.get((other, get_frame_id(sample_id))):
                    yield ValidationIssue(
                        f"{mirror.path} ({split}) is the mirror of {original.path} ({other}). "
                        "Put both in one split."
                    )


def _find_divided_groups(frames: Sequence[ListedFrame], groups: Sequence[int]) -> dict[int, str]:
    """Return, for each group with frames in several splits, a description of two such frames."""
    return {
        group: f"{first.id} ({first.split}) and {frame.id} ({frame.split})"
        for frame, group in zip(frames, groups, strict=True)
        if (first := frames[group]).split != frame.split
    }


def load_splits(request: Request) -> dict[str, datasets.Dataset]:
    if request.root is None:
        raise HandBenchError(
            "The dataset 'folder' is your own data. Give its directory or zip with --root (root=), or run "
            "`hand-bench prepare folder PATH` first."
        )
    return build_splits(request, list_frames(request))
