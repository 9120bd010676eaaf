"""A labelled frame of a user's copy, whatever layout it came in."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

import datasets
import numpy as np
from PIL import ExifTags, Image

from hand_bench.data.locations import (
    PNG,
    describe_location,
    encode_png,
    make_converted_address,
    read_location,
)
from hand_bench.data.readers.files import SourceFile
from hand_bench.data.readers.validation_errors import ValidationIssue
from hand_bench.io.images import read_image
from hand_bench.schemas import Schema


class SourceImage(NamedTuple):
    stored: str | bytes
    """What a table keeps: a location, or the bytes of a file. Either decodes to `image`."""
    image: Image.Image


class Content(NamedTuple):
    source: SourceImage
    mask: np.ndarray
    model_labelled: bool | None = None


Annotation = tuple[PurePosixPath, SourceFile, Callable[[], Content]]
"""A frame's path without suffix, the file that messages name, and the function that reads the frame."""


@dataclass(frozen=True)
class ListedFrame:
    id: str
    path: str
    """Its annotation file, for messages."""
    read: Callable[[], Content]
    split: str | None = None

    @property
    def name(self) -> str:
        """The id without its directories."""
        return self.id.rpartition("/")[2]


@dataclass
class Listing:
    """What a directory, zip or repository holds, known without decoding any of it."""

    source: str
    schema: Schema
    """The schema of the masks that the frames give."""
    frames: list[ListedFrame] = field(default_factory=list)
    at_points: bool = False
    versions: list[str] = field(default_factory=list)
    """Strings that change whenever the frames' contents do."""
    issues: list[ValidationIssue] = field(default_factory=list)
    missing: list[tuple[str | None, ValidationIssue]] = field(default_factory=list)
    """The split of each expected frame that is absent, which `partial` accepts."""
    unread_files: list[SourceFile] = field(default_factory=list)
    listed_splits: set[str] = field(default_factory=set)
    split_notes: list[str] = field(default_factory=list)
    """Sentences that explain why a split may be empty."""
    warnings: list[str] = field(default_factory=list)


def read_source_image(source: str | bytes, name: object = None, *, upright: bool = True) -> SourceImage:
    """Decode an image, and decide how a table must keep it for `datasets` to decode the same pixels."""
    data = source if isinstance(source, bytes) else read_location(source)
    image = read_image(
        data, name if isinstance(source, bytes) else describe_location(source), upright=upright
    )
    if _is_decoded_alike(data, image):
        return SourceImage(source, image)
    return SourceImage(
        encode_png(image) if isinstance(source, bytes) else make_converted_address(PNG, source), image
    )


def _is_decoded_alike(data: bytes, image: Image.Image) -> bool:
    """`datasets` differs on transparency, deep pixels and broken metadata, and has no HEIC reader."""
    try:
        header = Image.open(io.BytesIO(data))
        if header.format == "JPEG" and header.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            return True
        if header.format == "HEIF":
            return False
        decoded = datasets.Image(mode="RGB").decode_example({"bytes": data, "path": None})
    except Exception:  # pillow raises many kinds of error on broken metadata
        return False
    return decoded.size == image.size and decoded.tobytes() == image.tobytes()
