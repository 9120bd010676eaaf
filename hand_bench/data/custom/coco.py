"""COCO annotation files: polygons and run lengths, rasterised by pycocotools."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath, PureWindowsPath
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from hand_bench.data.custom.class_lists import match_labels
from hand_bench.data.labelme.labels import LabelMatcher
from hand_bench.data.readers.files import SourceFile
from hand_bench.data.readers.listing import Annotation, Content, Listing, read_source_image
from hand_bench.data.readers.validation_errors import ValidationIssue
from hand_bench.data.sample_ids import SPLIT_NAMES
from hand_bench.errors import HandBenchError
from hand_bench.runtime.dependencies import require_modules

_Polygon = list[Annotated[float, Field(ge=-1e5, le=1e5)]]


class _RunLengths(BaseModel):
    size: tuple[int, int]
    counts: list[NonNegativeInt] | str


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int
    height: int


class _Instance(BaseModel):
    image_id: int | str
    category_id: int
    segmentation: list[_Polygon] | _RunLengths | None = None


class _Category(BaseModel):
    id: int
    name: str
    supercategory: str | None = None


class CocoDocument(BaseModel):
    images: list[_Image]
    annotations: list[_Instance]
    categories: list[_Category]

    def get_class_names(self) -> dict[int, str]:
        """Return the categories' names by id, without the unused parent category that Roboflow adds."""
        used_ids = {instance.category_id for instance in self.annotations}
        parents = {category.supercategory for category in self.categories if category.id in used_ids}
        categories = sorted(self.categories, key=lambda category: category.id)
        return {each.id: each.name for each in categories if each.id in used_ids or each.name not in parents}


def list_coco_annotations(
    listing: Listing,
    documents: Mapping[SourceFile, CocoDocument],
    images: Sequence[SourceFile],
    matcher: LabelMatcher,
) -> Iterator[Annotation]:
    """Yield each image of each document. A word of the document's path, such as `train`, is its split."""
    require_modules("pycocotools")
    by_name = defaultdict(list)
    for image in images:
        by_name[unicodedata.normalize("NFC", image.relative.name)].append(image)
    for file, document in documents.items():
        words = re.findall("[a-z]+", file.relative.stem.lower()) + list(file.relative.parent.parts)
        split = next((SPLIT_NAMES[word.lower()] for word in words if word.lower() in SPLIT_NAMES), None)
        if split is None and len(documents) > 1:
            listing.unread_files.append(file)  # it may stand for a split
        names, instances = document.get_class_names(), defaultdict(list)
        for instance in document.annotations:
            instances[str(instance.image_id)].append(instance)
        used_ids = sorted({instance.category_id for instance in document.annotations})
        image_ids = {str(entry.id) for entry in document.images}
        if (
            set(used_ids) - names.keys()
            or instances.keys() - image_ids
            or len(image_ids) < len(document.images)
        ):
            raise HandBenchError(f"{file} repeats an image's id, or refers to an unlisted image or category.")
        class_ids = dict(
            zip(used_ids, match_labels([names[i] for i in used_ids], matcher, file), strict=True)
        )
        for entry in document.images:
            path = PurePosixPath(PureWindowsPath(unicodedata.normalize("NFC", entry.file_name)).as_posix())
            if found := _select_image(by_name[path.name], path, file, split):
                read = functools.partial(_read_frame, found, entry, instances[str(entry.id)], class_ids)
                stem = found.relative.with_suffix("")
                parts = [
                    part for part in stem.parts[:-1] if part.lower().rstrip("0123456789") not in SPLIT_NAMES
                ]
                yield PurePosixPath(split, *parts, stem.name) if split else stem, found, read
            else:
                cause = f"{file} lists {entry.file_name!r}, which is missing. Add it, or pass --partial."
                listing.missing.append((split, ValidationIssue(cause)))


def _select_image(
    candidates: Sequence[SourceFile], path: PurePosixPath, file: SourceFile, split: str | None
) -> SourceFile | None:
    """Among the images of one name, return the one at `path`, beside `file`, or in its split's directory."""

    def rank(image: SourceFile) -> tuple[bool, ...]:
        splits = [SPLIT_NAMES.get(part.lower().rstrip("0123456789")) for part in image.relative.parent.parts]
        is_at_path = image.relative.parts[-len(path.parts) :] == path.parts
        return (
            is_at_path,
            image.relative.is_relative_to(file.relative.parent),
            bool(split and split in splits),
        )

    ranked = sorted(candidates, key=rank, reverse=True)
    if len(ranked) > 1 and rank(ranked[0]) == rank(ranked[1]):
        raise HandBenchError(f"{file} lists {str(path)!r}, which may be {ranked[0]} or {ranked[1]}.")
    return next(iter(ranked), None)


def _read_frame(
    file: SourceFile, entry: _Image, instances: Sequence[_Instance], class_ids: Mapping[int, int]
) -> Content:
    from pycocotools import mask as coco_mask

    source, size = read_source_image(file.location), (entry.height, entry.width)
    if source.image.size != size[::-1]:
        raise HandBenchError(
            f"{file} is {source.image.width}x{source.image.height} when upright, but was annotated at "
            f"{entry.width}x{entry.height}. Restore the image that was labelled."
        )
    regions = []
    for instance in instances:
        shape = instance.segmentation
        try:
            if not shape:
                raise ValueError("it has only a box")
            if isinstance(shape, list):
                if any(len(polygon) < 6 or len(polygon) % 2 for polygon in shape):
                    raise ValueError("a polygon needs x and y of at least 3 points")
                encoded = coco_mask.merge(coco_mask.frPyObjects(shape, *size))
            elif shape.size != size or (
                isinstance(shape.counts, list) and sum(shape.counts) != np.prod(size)
            ):
                raise ValueError("its run lengths do not cover the image")
            else:
                encoded = shape.model_dump()
                encoded = coco_mask.frPyObjects(encoded, *size) if isinstance(shape.counts, list) else encoded
        except ValueError as error:
            raise HandBenchError(f"An annotation of {file} has no valid segmentation: {error}.") from error
        regions.append((int(coco_mask.area(encoded)), encoded, class_ids[instance.category_id]))
    mask = np.zeros(size, np.uint8)
    # COCO has no drawing order, so a smaller region covers a larger one, as a finger covers its person.
    for area, encoded, class_id in sorted(regions, key=lambda region: -region[0]):
        try:
            mask[coco_mask.decode(encoded) > 0] = class_id
        except ValueError as error:
            raise HandBenchError(
                f"An annotation of {file} has invalid run lengths for {area} pixels."
            ) from error
    return Content(source, mask)
