"""The check that every command runs on its output paths, so that no input or ground truth is destroyed."""

import functools
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hand_bench.errors import HandBenchError

_Paths = Iterable[str | os.PathLike[str] | None]

# Lower-case names of sibling directories that make their parent a dataset: (images, labels).
_DATASET_LAYOUTS = (
    ("images", "masks"),
    ("images", "annotations"),
    ("img_dir", "ann_dir"),
    ("jpegimages", "segmentationclass"),
    ("jpegimages", "segmentationclasspng"),
    ("color", "mask"),
)
_ANNOTATION_KEYS = (b'"shapes"', b'"imageData"', b'"segmentation"')  # LabelMe and COCO


def check_outputs(outputs: _Paths, sources: _Paths = (), *, marker: str | None = None) -> None:
    """Raise if an output is, contains or is inside a source, or would replace ground truth.

    Paths are compared by inode, so symbolic links, relative paths and letter case hide no overlap.

    Args:
        outputs: The files that the command writes, and the directories whose contents it may replace.
        sources: The files and directories that it reads. None and nonexistent paths are ignored.
        marker: A file name that only this command writes into a dataset directory. A dataset with
            that file is an earlier output, not ground truth.
    """
    get_inode, list_directory = functools.cache(_get_inode), functools.cache(_list_directory)
    source_of: dict[object, Path] = {}
    source_below: dict[object, Path] = {}
    for source in map(Path, filter(None, sources)):
        for target in filter(get_inode, _resolve_links(source)):
            source_of.setdefault(get_inode(target), source)
            for parent in target.parents:
                source_below.setdefault(get_inode(parent), source)

    def check_dataset(output: Path, directory: Path, child_name: str | None) -> None:
        names = list_directory(directory)
        for images, labels in _DATASET_LAYOUTS:
            is_hit = child_name == labels or (labels in names and child_name in (None, images, "schema.json"))
            if is_hit and images in names and not (marker and marker.lower() in names):
                raise HandBenchError(
                    f"Output {output} would alter ground truth: {directory} is read as a dataset of "
                    f"{images}/ and {labels}/. Choose another output path."
                )

    for output in map(Path, filter(None, outputs)):
        for target in _resolve_links(output):
            overlaps = [("is", source_of, target), ("contains", source_below, target)]
            overlaps += [("is inside", source_of, parent) for parent in target.parents]
            for relation, inputs, path in overlaps:
                if (inode := get_inode(path)) and inode in inputs:
                    raise HandBenchError(
                        f"Output {output} {relation} the input {inputs[inode]}. Choose another output path."
                    )
            for path in (target, *target.parents):
                check_dataset(output, path.parent, path.name.lower())
            is_schema = (
                target.name.lower() == "schema.json" and target.exists()
            )  # of the annotations beside it
            files = list(target.parent.iterdir()) if is_schema else [target]
            for directory, _, names in target.walk():
                check_dataset(output, directory, None)
                files += [directory / name for name in names]
            if annotation := next(filter(_is_annotation, files), None):
                raise HandBenchError(
                    f"Output {output} would alter the ground truth {annotation}. Choose another output path."
                )


def _get_inode(path: Path) -> object:
    with suppress(OSError):
        status = path.stat()
        return (status.st_dev, status.st_ino) if status.st_ino else path  # some network drives report 0
    return None


def _list_directory(directory: Path) -> set[str]:
    with suppress(OSError):
        return {path.name.lower() for path in directory.iterdir()}
    return set()


def _resolve_links(path: Path) -> Iterator[Path]:
    """Yield the real path of `path`, and that of every symbolic link below it."""
    pending, visited = [(Path(os.path.realpath(path.expanduser())), True)], set()
    while pending:
        current, is_target = pending.pop()
        if current in visited:
            continue
        visited.add(current)
        if is_target:
            yield current
        with suppress(OSError), os.scandir(current) as entries:
            for entry in entries:
                if entry.is_symlink():
                    pending.append((Path(os.path.realpath(entry)), True))
                elif entry.is_dir():
                    pending.append((Path(entry), False))


def _is_annotation(path: Path) -> bool:
    if not path.name.lower().endswith((".json", "_mask.png")) or not path.is_file():
        return False
    if path.suffix.lower() == ".png":
        return any(path.with_name(path.name[:-9] + suffix).exists() for suffix in (".jpg", ".jpeg", ".png"))
    with path.open("rb") as file:
        head = file.read(1 << 16).replace(b"\0", b"")  # UTF-16 too
    return any(key + b":" in head for key in _ANNOTATION_KEYS)
