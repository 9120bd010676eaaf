"""A dataset's own splits, from lists such as train.txt, val.txt and test.txt."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

from hand_bench.data.readers.files import SourceFile
from hand_bench.data.readers.listing import Listing
from hand_bench.data.readers.validation_errors import ValidationIssue
from hand_bench.data.sample_ids import SPLIT_NAMES, get_frame_id
from hand_bench.errors import HandBenchError
from hand_bench.io.images import IMAGE_SUFFIXES

_LIST_NAME = re.compile(rf"({'|'.join(SPLIT_NAMES)})(?:\.(?:txt|lst|list|csv|tsv))+")
_HEADER_COLUMN = re.compile(r"(?:[\W_]|id|name|file|path|image|img|mask|label|frame|s)+", re.IGNORECASE)
_SPLIT_COLUMNS = {"split", "subset", "set", "partition", "fold"}
_COLUMN_BREAK = re.compile(r"[,;\t]|(?<=\.[A-Za-z]{3})[\"' ]+|(?<=\.[A-Za-z]{4})[\"' ]+")

FramesByName = Mapping[str, list[int]]


def apply_split_lists(listing: Listing) -> None:
    """Give the frames the splits that the lists name. Frames in no list keep their subdirectory's split."""
    frames, by_name = listing.frames, dict[str, list[int]]()
    for index, frame in enumerate(frames):
        for name in {frame.id, frame.name}:
            by_name.setdefault(name, []).append(index)
    lists = _find_lists(listing.unread_files)
    listing.unread_files = [file for file in listing.unread_files if file not in lists.values()]
    listing.listed_splits = set(lists)
    splits: dict[int, str] = {}
    for split, file in lists.items():
        rows = _read_rows(file, split, by_name)
        if not rows:
            listing.split_notes.append(f"{file} lists no frames.")
        for line, named in rows:
            indices = [index for index in named if frames[index].split == split] or named
            indices = [index for index in indices if frames[index].id == line] or indices
            if len(indices) > 1:
                cause = "which matches several frames. Give one frame a line, with its directory."
                listing.issues.append(ValidationIssue(f"{file} lists {line!r}, {cause}"))
            elif not indices:
                cause = "which is no labelled frame. Correct the line, or pass --partial."
                listing.missing.append((split, ValidationIssue(f"{file} lists {line!r}, {cause}")))
            elif (other := splits.setdefault(indices[0], split)) != split:
                cause = f"{line!r} is in both {lists[other]} and {file}. Remove one."
                listing.issues.append(ValidationIssue(cause))
    by_id = {frames[index].id: split for index, split in splits.items()}
    for index, frame in enumerate(frames if lists else ()):
        of_original = by_id.get(get_frame_id(frame.id)) if frame.id != get_frame_id(frame.id) else None
        of_directory = frame.split if frame.split not in lists else None
        frames[index] = replace(frame, split=splits.get(index) or of_original or of_directory)


def _find_lists(files: Sequence[SourceFile]) -> dict[str, SourceFile]:
    """Return each split's list. A .txt list wins, as a .csv beside it may be a table about the split."""
    found: dict[str, list[SourceFile]] = {}
    for file in files:
        if match := _LIST_NAME.fullmatch(file.relative.name.lower()):
            found.setdefault(SPLIT_NAMES[match[1]], []).append(file)
    lists = {}
    for split, candidates in found.items():
        lists[split], *others = [file for file in candidates if file.suffix == ".txt"] or candidates
        if others:
            raise HandBenchError(f"{lists[split]} and {others[0]} both list the {split} split. Remove one.")
    return lists


def _read_rows(file: SourceFile, split: str, by_name: FramesByName) -> list[tuple[str, list[int]]]:
    """Return each line but comments and the header, with the indices of the frames that it names."""
    rows, split_columns = list[tuple[str, list[int]]](), None
    for line in dict.fromkeys(unicodedata.normalize("NFC", file.read_text()).splitlines()):
        cells = [cell.strip("\"' ").lower() for cell in _COLUMN_BREAK.split(line)]
        line = line.strip().strip('",;')
        if not line or (line.startswith("#") and not {line, line.rpartition(".")[0]} & by_name.keys()):
            continue
        indices = _match_line(line, by_name)
        if split_columns is None:
            is_header = not indices and any(map(_HEADER_COLUMN.fullmatch, cells))
            split_columns = [i for i, cell in enumerate(cells) if is_header and cell in _SPLIT_COLUMNS]
            if is_header:
                continue
        for column, word in enumerate([*cells, *line.lower().split()[-1:]]):
            is_split = column in split_columns or (word in SPLIT_NAMES and word not in by_name)
            if is_split and SPLIT_NAMES.get(word) != split:
                raise HandBenchError(
                    f"{file} lists the {split} split, but its row {line!r} is marked {word!r}. A column of "
                    "splits is not read: write one list for each split, such as test.txt."
                )
        rows.append((line, indices))
    return rows


def _match_line(line: str, by_name: FramesByName) -> list[int]:
    """Return the frames that a line names, as a whole or in its columns, such as image and mask paths."""
    columns = _COLUMN_BREAK.split(line)
    is_one_path = len(_COLUMN_BREAK.split(PureWindowsPath(line).name)) == len(columns)
    for texts in ([line] * is_one_path, columns, line.partition(" #")[0].split()):
        if indices := {index for text in texts for index in _match_path(text.strip("\"' "), by_name)}:
            return sorted(indices)
    return []


def _match_path(text: str, by_name: FramesByName) -> list[int]:
    """Return the frames that a path names, with or without their suffix and parent directories."""
    path = PureWindowsPath(text)
    paths = [path.with_suffix(""), path] if path.suffix.lower() in (*IMAGE_SUFFIXES, ".json") else [path]
    endings = ("/".join(each.parts[start:]) for start in range(len(path.parts)) for each in paths)
    return next((by_name[ending] for ending in endings if ending in by_name), [])
