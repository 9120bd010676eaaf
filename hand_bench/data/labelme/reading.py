"""One LabelMe file as an image and its mask."""

import os
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
from PIL import Image

from hand_bench.data.labelme.document import Document, parse_document
from hand_bench.data.labelme.drawing import draw_shapes
from hand_bench.data.labelme.labels import LabelMatcher, LabelsLike
from hand_bench.data.locations import describe_location, read_location
from hand_bench.data.readers.files import SourceFile
from hand_bench.data.readers.listing import Content, SourceImage, read_source_image
from hand_bench.data.readers.validation_errors import DatasetValidationError, ValidationIssue
from hand_bench.errors import HandBenchError
from hand_bench.io.files import StrPath
from hand_bench.io.images import IMAGE_SUFFIXES, get_orientation, open_image
from hand_bench.schemas import SchemaLike, get_schema

Locate = Callable[[PurePosixPath], str | None]
"""The location of the file at a path relative to the dataset's root, if there is one."""


def read_labelme(
    path: StrPath, schema: SchemaLike, labels: LabelsLike = None
) -> tuple[Image.Image, np.ndarray]:
    """Read a LabelMe file as the RGB image that labelme shows and an H x W uint8 mask of class ids.

    Args:
        path: The JSON file. Its image is embedded, or lies where its `imagePath` says.
        schema: The classes that its labels are matched to.
        labels: A mapping from labels to class names, or a JSON file of one, for labels whose spelling
            does not give their class.

    Example:
        image, mask = hand_bench.read_labelme("photos/a.json", "finger")
    """
    file = Path(path).expanduser()
    content = read_annotation(
        SourceFile(PurePosixPath(file.name), str(file), ""),
        LabelMatcher(get_schema(schema), labels),
        make_file_locator(file.parent),
    )
    return content.source.image, content.mask


def make_file_locator(directory: Path) -> Locate:
    return lambda path: str(directory / path) if os.path.isfile(directory / path) else None  # noqa: PTH113


def read_annotation(file: SourceFile, matcher: LabelMatcher, locate: Locate) -> Content:
    document = parse_document(file.read(), file)
    labels = dict.fromkeys(shape.label for shape in document.shapes)
    issues = [ValidationIssue(cause, str(file)) for label in labels if (cause := matcher.validate(label))]
    try:
        source_image = _read_labelled_image(document, file, locate)
    except HandBenchError as error:
        issues.append(ValidationIssue(str(error)))
    if issues:
        raise DatasetValidationError(issues)
    mask = draw_shapes(document.shapes, source_image.image.size[::-1], matcher, file)
    return Content(source_image, mask, document.model_labelled)


def find_image(document: Document, file: SourceFile, locate: Locate) -> str | None:
    """Where `imagePath` leads or, for files moved or renamed since, the image beside the JSON."""

    def locate_first(paths: Iterable[str]) -> str | None:
        return next(filter(None, (locate(file.relative.parent / path) for path in paths)), None)

    declared = PurePosixPath(PureWindowsPath(document.image_path or "").as_posix())
    named = locate_first([str(declared), declared.name])
    if named and _normalize_name(declared.stem) == _normalize_name(file.relative.stem):
        return named
    beside = locate_first(
        file.relative.stem + suffix for suffix in (*IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES))
    )
    if named and beside:
        raise HandBenchError(
            f"The imagePath of {file} is {document.image_path!r}, but {describe_location(beside)} has the "
            "file's name. Set imagePath to the image that was labelled, and give both the same name."
        )
    return named or beside


def is_shown_upright(source: StrPath | bytes, name: object) -> bool:
    """False if the image's orientation is only in XMP, which labelme ignores. Shapes follow what it shows."""
    with open_image(source, name) as image:
        if image.format not in ("JPEG", "MPO", "PNG", "WEBP") or "xmp" not in image.info:
            return True
        return get_orientation(image) == 1 or not image.info.keys().isdisjoint(
            {"exif", "Raw profile type exif"}
        )


def _normalize_name(name: str) -> str:
    """macOS and Windows find a file by other spellings of its name."""
    return unicodedata.normalize("NFC", name).casefold()


def _read_labelled_image(document: Document, file: SourceFile, locate: Locate) -> SourceImage:
    if document.image_data:
        # labelme applies the orientation of an image file, but shows embedded data as it is stored.
        source_image = read_source_image(document.image_data, f"The image embedded in {file}", upright=False)
    elif location := find_image(document, file, locate):
        data, name = read_location(location), describe_location(location)
        source_image = (
            read_source_image(location)
            if is_shown_upright(data, name)
            else read_source_image(data, name, upright=False)
        )
    else:
        raise HandBenchError(
            f"{file} embeds no image, and its imagePath, {document.image_path!r}, is not there. "
            "Put the image beside it."
        )
    width, height = source_image.image.size
    declared = document.width or width, document.height or height
    if declared != (width, height):
        raise HandBenchError(
            f"{file} was drawn on an image of {declared[0]}x{declared[1]}, but its image is "
            f"{width}x{height} as labelme shows it. Restore the image that was labelled."
        )
    return source_image
