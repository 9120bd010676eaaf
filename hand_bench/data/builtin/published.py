"""A published dataset's splits, from a copy in its publisher's layout."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import datasets

from hand_bench.data.readers.files import SourceFile
from hand_bench.data.readers.validation_errors import (
    DatasetValidationError,
    ValidationIssue,
    map_collecting_issues,
)
from hand_bench.data.registry import Request
from hand_bench.data.splits import Row, SplitInfo, load_cached_split
from hand_bench.errors import HandBenchError, format_truncated_list
from hand_bench.runtime.terminal import track_progress


class FoundSplit(NamedTuple):
    frames: Mapping[str, Sequence[SourceFile]]
    """For the id of each frame that the copy has, the files that it is made from."""
    missing: Sequence[str]
    """The ids that the copy is known to lack."""


def load_published_splits(
    request: Request, found: Mapping[str, FoundSplit], read: Callable[[str, Sequence[SourceFile]], Row]
) -> dict[str, datasets.Dataset]:
    """Check that the splits are complete, and make each row with `read(id, files)`."""
    if request.partial and any(split.frames for split in found.values()):
        found = {name: split for name, split in found.items() if split.frames}
    for name, split in found.items():
        _check_complete(request, name, split)
    splits, issues = {}, []
    for name, split in found.items():
        try:
            splits[name] = _read_split(request, name, split.frames, read)
        except DatasetValidationError as error:
            issues += error.issues
    if issues:
        raise DatasetValidationError(issues)
    return splits


def make_split_info(request: Request, split: str) -> SplitInfo:
    """Describe a split whose size the registry gives."""
    entry = request.entry
    size = entry.splits[split] or 0
    return SplitInfo(
        request.name, entry.version, split, request.target_schema, size, entry.at_points, root=request.root
    )


def require_root(request: Request) -> str:
    if request.root is None:
        raise HandBenchError(
            f"There is no copy of {request.name} here. Run `{request.entry.how_to_get}`, or give its "
            "directory or zip with --root (root=)."
        )
    return request.root


def _check_complete(request: Request, name: str, split: FoundSplit) -> None:
    size, count = request.entry.splits[name] or 0, len(split.frames)
    summary = f"{request.root} has {count:,} of the {size:,} {name} frames of {request.name}"
    if not 0 < count <= size:
        raise HandBenchError(
            f"{summary}. Give the publisher's directory or zip, select an existing split with --split, or "
            f"run `{request.entry.how_to_get}`."
        )
    if count < size and not request.partial:
        lacks = f"; it lacks {format_truncated_list(split.missing, 3)}" if split.missing else ""
        raise HandBenchError(
            f"{summary}{lacks}. Complete the copy, or pass --partial (partial=True) to use what is there."
        )


def _read_split(
    request: Request,
    split: str,
    frames: Mapping[str, Sequence[SourceFile]],
    read: Callable[[str, Sequence[SourceFile]], Row],
) -> datasets.Dataset:
    def generate_rows() -> Iterator[Row]:
        issues: list[ValidationIssue] = []
        checked = map_collecting_issues(lambda name: read(name, frames[name]), sorted(frames), issues)
        yield from track_progress(checked, f"Reading {request.name} {split}", len(frames))
        if issues:
            raise DatasetValidationError(issues)

    versions = (file.version for files in frames.values() for file in files)
    return load_cached_split(
        make_split_info(request, split), source=str(request.root), versions=versions, rows=generate_rows
    )
