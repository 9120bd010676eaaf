"""The Rendered Hand Pose Dataset (Zimmermann and Brox, ICCV 2017), from its directory or zip."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import datasets

from hand_bench.data.builtin.published import FoundSplit, load_published_splits, require_root
from hand_bench.data.readers.files import SourceFile, list_source_files
from hand_bench.data.registry import Request
from hand_bench.data.splits import Row, check_same_size, make_row
from hand_bench.errors import HandBenchError
from hand_bench.io.images import open_image
from hand_bench.io.masks import read_mask
from hand_bench.schemas import SCHEMAS

URL = "https://lmb.informatik.uni-freiburg.de/data/RenderedHandpose/RHD_v1-1.zip"
ARCHIVE_BYTES = 7_080_690_299
TOP_DIRECTORY = "RHD_published_v2"
SPLIT_DIRECTORIES = {"train": "training", "test": "evaluation"}


def download(splits: Sequence[str], url: str | None, target: Path) -> None:
    """Fetch the images and masks of these splits, from the publisher or a mirror of its zip."""
    from hand_bench.data.readers.download import fetch_members

    fetch_members(
        url or URL,
        target,
        lambda path: any(_is_frame_file(path, split) for split in splits),
        by_ranges=True,
        archive_bytes=None if url else ARCHIVE_BYTES,
    )


def load_splits(request: Request) -> dict[str, datasets.Dataset]:
    root, parts = Path(require_root(request)), SCHEMAS["parts"]
    merge = parts.merge_table(request.target_schema)

    def read_row(name: str, files: Sequence[SourceFile]) -> Row:
        image, mask = files
        ids = read_mask(mask.read(), parts, mask)
        parts.check_ids(ids, mask)
        with open_image(image.read(), image) as header:
            check_same_size(header, ids, mask)
            header.verify()  # finds a truncated or damaged PNG without decoding it
        return make_row(name, image.location, merge[ids])

    found = {
        split: _find_frames(root, split, request.entry.splits[split] or 0) for split in request.split_names
    }
    return load_published_splits(request, found, read_row)


def _is_frame_file(path: PurePosixPath, split: str) -> bool:
    directory = SPLIT_DIRECTORIES[split]
    return path.parts[-3:-1] in ((directory, "color"), (directory, "mask")) and path.suffix.lower() == ".png"


def _find_frames(root: Path, split: str, size: int) -> FoundSplit:
    """Return the image and mask of each frame that has both."""
    if root.is_dir():
        top = root / TOP_DIRECTORY if (root / TOP_DIRECTORY).is_dir() else root
        directory = SPLIT_DIRECTORIES[split]
        files = list_source_files(top, f"{directory}/color") + list_source_files(top, f"{directory}/mask")
    else:
        files = list_source_files(root)
    images: dict[str, SourceFile] = {}
    masks: dict[str, SourceFile] = {}
    for file in files:
        if _is_frame_file(file.relative, split):
            stem, kind = file.relative.stem, masks if file.relative.parent.name == "mask" else images
            if not re.fullmatch(r"[0-9]{5}", stem) or int(stem) >= size or stem in kind:
                raise HandBenchError(
                    f"{file} is not part of RHD, whose {split} frames are 00000 to {size - 1:05}, "
                    "once each. Move it away."
                )
            kind[stem] = file
    frames = {stem: (image, masks[stem]) for stem, image in images.items() if stem in masks}
    return FoundSplit(frames, [stem for number in range(size) if (stem := f"{number:05}") not in frames])
