"""TI1K (Alam and Rahman): first-person photographs with a hand box and the thumb and index fingertips."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import datasets

from hand_bench.data.builtin.points import Box, Point, draw_point_mask
from hand_bench.data.builtin.published import FoundSplit, load_published_splits, require_root
from hand_bench.data.readers.files import SourceFile, list_source_files
from hand_bench.data.readers.listing import read_source_image
from hand_bench.data.registry import Request
from hand_bench.data.splits import Row, make_row
from hand_bench.errors import HandBenchError
from hand_bench.schemas import SCHEMAS

URL = "https://github.com/MahmudulAlam/TI1K-Dataset/archive/a106887e05f3ec46eb34373c73b681c5a88c11a9.zip"
MARGIN = 0.1
"""How far outside the hand's box the background points lie, as a fraction of the box's longer side."""

_NUMBERS = {"train": range(1, 901), "test": range(901, 1001)}
_LINE = re.compile(r"(TI1K_IMAGE_[0-9]{4})\.jpg((?:\s+(?:0(?:\.[0-9]*)?|1(?:\.0*)?)){8})")


def download(splits: Sequence[str], url: str | None, target: Path) -> None:
    """Fetch the pinned commit. GitHub builds the zip as it sends it, so it serves no ranges."""
    from hand_bench.data.readers.download import fetch_members

    fetch_members(
        url or URL, target, lambda path: _is_label_file(path) or path.parent.name in splits, by_ranges=False
    )


def load_splits(request: Request) -> dict[str, datasets.Dataset]:
    root, schema = require_root(request), SCHEMAS["sideless"]
    merge = schema.merge_table(request.target_schema)
    files = {file.relative: file for file in list_source_files(Path(root))}
    label_files = [file for path, file in files.items() if _is_label_file(path)]
    if len(label_files) != 1:
        raise HandBenchError(
            f"{root} must hold one annotation/label.txt, but has {len(label_files)}. Give its directory or "
            f"zip, or run `{request.entry.how_to_get}`."
        )
    labels, top = _read_labels(label_files[0]), label_files[0].relative.parent.parent

    def find_frames(split: str) -> FoundSplit:
        names = [f"TI1K_IMAGE_{number:04}" for number in _NUMBERS[split]]
        images = {name: files.get(top / split / f"{name}.jpg") for name in names}
        frames = {name: (image, *label_files) for name, image in images.items() if image and name in labels}
        return FoundSplit(frames, [name for name in names if name not in frames])

    def read_row(name: str, sources: Sequence[SourceFile]) -> Row:
        stored, image = read_source_image(sources[0].location)
        mask = draw_point_mask(list_labelled_points(labels[name], *image.size), image.size[::-1], schema)
        return make_row(name, stored, merge[mask])

    return load_published_splits(
        request, {split: find_frames(split) for split in request.split_names}, read_row
    )


def list_labelled_points(fractions: Sequence[float], width: int, height: int) -> list[Point]:
    """Return the two fingertips, and eight points around the hand's box that are not on the hand."""
    xs, ys = (
        [fraction * width for fraction in fractions[::2]],
        [fraction * height for fraction in fractions[1::2]],
    )
    box = Box(xs[0], ys[0], xs[1], ys[1])
    around = box.expand(MARGIN * max(xs[1] - xs[0], ys[1] - ys[0])).list_background_points()
    return [Point(xs[2], ys[2], "thumb"), Point(xs[3], ys[3], "index"), *around]


def _is_label_file(path: PurePosixPath) -> bool:
    return path.parts[-2:] == ("annotation", "label.txt")


def _read_labels(file: SourceFile) -> dict[str, list[float]]:
    """Return each frame's box (left, top, right, bottom), thumb tip (x, y) and index tip (x, y)."""
    labels: dict[str, list[float]] = {}
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not line.strip():
            continue
        match = _LINE.fullmatch(line.strip())
        fractions = [float(fraction) for fraction in match[2].split()] if match else []
        if not match or match[1] in labels or fractions[0] >= fractions[2] or fractions[1] >= fractions[3]:
            raise HandBenchError(
                f"Line {number} of {file} is not as TI1K publishes it: the name of an image that no other "
                "line has, then a box and two points as eight numbers from 0 to 1. Restore the file."
            )
        labels[match[1]] = fractions
    return labels
