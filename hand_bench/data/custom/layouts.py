"""The frames of a directory or zip, in any of the supported layouts."""

import functools
import itertools
import json
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from hand_bench.data.custom.class_lists import CLASS_FILES, derive_schema, match_labels, read_declared_schema
from hand_bench.data.custom.coco import CocoDocument, list_coco_annotations
from hand_bench.data.dump import DUMP_FILE, DUMP_FORMAT
from hand_bench.data.labelme.labels import LabelMatcher, read_label_map
from hand_bench.data.labelme.reading import make_file_locator, read_annotation
from hand_bench.data.readers.files import SourceFile, list_source_files
from hand_bench.data.readers.listing import Annotation, Content, ListedFrame, Listing, read_source_image
from hand_bench.data.readers.split_lists import apply_split_lists
from hand_bench.data.readers.validation_errors import DatasetValidationError, ValidationIssue
from hand_bench.data.registry import Request
from hand_bench.data.sample_ids import SPLIT_NAMES
from hand_bench.data.splits import check_same_size
from hand_bench.errors import HandBenchError, format_truncated_list, format_validation_error
from hand_bench.io import stored_json
from hand_bench.io.images import IMAGE_SUFFIXES
from hand_bench.io.masks import AmbiguousMaskError, MaskReading, read_mask
from hand_bench.io.media import format_skipped_files, is_media
from hand_bench.schemas import IGNORE, SCHEMA_FILE, Schema, get_schema


class MaskLayout(NamedTuple):
    """Where a layout keeps images and masks. The rest of an image's path equals that of its mask."""

    image_directory: str | None
    mask_directory: str | None
    encoding: MaskReading | None = None
    """What the layout's masks hold, unless `masks` or a class list's colours say otherwise."""
    allows_unlabelled: bool = False


MASK_LAYOUTS = {
    "masks/": MaskLayout("images", "masks"),
    "mmsegmentation's ann_dir/": MaskLayout("img_dir", "ann_dir", "ids"),
    "mmsegmentation's annotations/": MaskLayout("images", "annotations", "ids"),
    "Pascal VOC": MaskLayout("jpegimages", "segmentationclass", "ids", allows_unlabelled=True),
    "Pascal VOC's SegmentationClassPNG/": MaskLayout("jpegimages", "segmentationclasspng", "ids"),
    "_mask.png files": MaskLayout(None, None),
}
LABELME, COCO = "LabelMe files", "COCO files"
_MASK_SUFFIX = "_mask"
_NON_DATA_FILE = re.compile(
    r"(?:.*/)?(?:(?:readme|licen[cs]e|citation|notice|changelog)[^/]*"
    r"|[^/]*\.(?:md|rst|pdf|html|bib|py|ipynb|sh|log|xmp|aae)"
    r"|imagesets/segmentation/(?:default|trainval)\.txt|segmentation\w+/[^/]*\.npy)"
)

FilesByPath = dict[PurePosixPath, list[SourceFile]]


def list_frames(request: Request, *, ids_of: Schema | None = None, lists: bool = True) -> Listing:
    """List the frames under the request's root. Split lists are followed if `lists` is true.

    Masks hold the ids of the root's schema.json or class list, else of `ids_of`, else of the prepared
    schema, else of the request's.
    """
    root = Path(str(request.root))
    files = list_source_files(root)
    images = [file for file in files if file.suffix in IMAGE_SUFFIXES]
    layout, found = _detect_layout(root, files, images)
    prepared = get_schema(request.settings.classes) if request.settings.classes else None
    declared = read_declared_schema(files, [SCHEMA_FILE])
    if declared and prepared and not declared.merges_to(prepared):
        prepared = None  # schema.json has changed since
    listed = None if declared or layout not in MASK_LAYOUTS else read_declared_schema(files, CLASS_FILES)
    names = list(listed.names) if listed else []
    if layout == COCO:
        names = ["background", *(name for each in found.values() for name in each.get_class_names().values())]
    schema = (
        request.schema or prepared or declared or (derive_schema([*dict.fromkeys(names)]) if names else None)
    )
    if schema is None:
        raise HandBenchError(
            f"{root} has no {SCHEMA_FILE}, so name its classes with --schema (schema=): a built-in "
            "schema such as finger, or a JSON file of your own."
        )
    stored, mapping = listed or declared or ids_of or prepared or schema, read_label_map(request.labels)
    listing = Listing(str(root), schema, unread_files=_find_data_files(request, files))
    listing.versions = [json.dumps([stored.to_json(), request.masks, mapping], sort_keys=True)]
    if layout in MASK_LAYOUTS:
        if listed:
            merge = np.full(256, IGNORE, np.uint8)
            matcher, source = LabelMatcher(schema, mapping), f"The class list of {root}"
            merge[: len(listed)] = (
                range(len(listed)) if names == [*schema.names] else match_labels(names, matcher, source)
            )
        else:
            merge = stored.merge_table(schema)
        has_colours = listed is not None and listed.colours != Schema("", names).colours
        encoding = request.masks or (None if has_colours else MASK_LAYOUTS[layout].encoding)
        annotations = list(_list_masks(listing, MASK_LAYOUTS[layout], images, stored, merge, encoding))
    else:
        listing.unread_files = [file for file in listing.unread_files if file not in found]
        listing.versions += [file.version for file in found]
        matcher = LabelMatcher(schema, mapping, [stored])
        list_annotations = list_coco_annotations if layout == COCO else _list_labelme_annotations
        annotations = list(list_annotations(listing, found, images, matcher))
    listing.versions += [file.version for file in images]
    listing.frames, listing.at_points = _make_frames(annotations), _is_labelled_at_points(files, images)
    directories = {part for _, file, _ in annotations for part in file.relative.parent.parts}
    if skipped := [
        file
        for file in files
        if is_media(file.relative) and file.suffix not in IMAGE_SUFFIXES
        if not {file.relative.stem, file.relative.name.replace(".", "_")}
        & directories  # sampled by `annotate`
    ]:
        listing.warnings.append(format_skipped_files(skipped))
    if lists:
        apply_split_lists(listing)
    return listing


def is_labelme(file: SourceFile) -> bool:
    """Return whether a file is a LabelMe file, or JSON so damaged that it may have been one."""
    return _classify_json(file)[0] in (LABELME, "damaged")


def _classify_json(file: SourceFile) -> tuple[str | None, Any]:
    """Return LABELME, COCO, "damaged" or None, and a COCO file's fields."""
    if file.suffix != ".json" or file.relative.name.lower() == SCHEMA_FILE:
        return None, None
    try:
        if re.match(rb'[^[]*?"(?:shapes|imageData)"', file.read(4096)):
            return LABELME, None
        fields = stored_json.parse_json(file.read(), file)
    except HandBenchError:
        return "damaged", None
    keys = fields.keys() if isinstance(fields, dict) else set()
    if keys >= {"images", "annotations", "categories"}:
        return COCO, fields
    return LABELME if keys & {"shapes", "imagePath"} else None, None


def _detect_layout(
    root: Path, files: Sequence[SourceFile], images: Sequence[SourceFile]
) -> tuple[str, dict[SourceFile, Any]]:
    """Return the root's only layout and its annotation files, each with its parsed COCO document."""
    found: dict[str | None, dict[SourceFile, Any]] = defaultdict(dict)
    hint = "To label images, run `hand-bench annotate` on their directory."
    for name, layout in MASK_LAYOUTS.items():
        image_files, mask_files = _index_files(layout, images)
        if paired := image_files.keys() & mask_files.keys():
            found[name][mask_files[min(paired)][0]] = None
        elif image_files and mask_files:
            image, mask = (next(iter(each.values()))[0] for each in (image_files, mask_files))
            hint = f"No image and mask share a name: compare {image} with {mask}."
    for file in files:
        kind, fields = _classify_json(file)
        found[kind][file] = fields
    found.pop(None, None)
    if (damaged := found.pop("damaged", None)) and found.keys() <= {LABELME}:
        found[LABELME] |= damaged
    if not found:
        raise HandBenchError(
            f"{root} holds no LabelMe or COCO files, and no masks such as masks/<id>.png for "
            f"images/<id>.jpg. {hint}"
        )
    (first, annotation_files), *others = found.items()
    if others:
        raise HandBenchError(
            f"{root} holds both {first} and {others[0][0]} ({next(iter(annotation_files))} and "
            f"{next(iter(others[0][1]))}), so the ground truth is ambiguous. Move one layout away."
        )
    if first == COCO:  # COCO's own person_keypoints files repeat the frames of its instances files
        instances = [file for file in annotation_files if file.relative.name.startswith("instances_")]
        for file in (
            annotation_files := {file: annotation_files[file] for file in instances or annotation_files}
        ):
            try:
                annotation_files[file] = CocoDocument.model_validate(annotation_files[file])
            except ValidationError as error:
                raise HandBenchError(
                    f"{file} is not valid COCO: {format_validation_error(error)}."
                ) from error
    return str(first), annotation_files


def _find_data_files(request: Request, files: Sequence[SourceFile]) -> list[SourceFile]:
    """Return the files that could hold a split: all but media, documentation and the files that are read."""
    paths = {file: str(file.relative).lower() for file in files if not is_media(file.relative)}
    has_voc_lists = any("imagesets/segmentation/" in path for path in paths.values())
    directories = {file.relative.parent for file in paths if file.relative.name == SCHEMA_FILE}
    return [
        file
        for file, path in paths.items()
        if not _NON_DATA_FILE.fullmatch(path)
        and file.relative.name.lower() not in (*CLASS_FILES, DUMP_FILE)
        and not (has_voc_lists and re.search("imagesets/(?!segmentation/)", path))  # lists of other tasks
        and not (file.relative.name == "frames.json" and file.relative.parent in directories)  # from `render`
        and file.location not in request.option_files
    ]


def _is_labelled_at_points(files: Sequence[SourceFile], images: Sequence[SourceFile]) -> bool:
    records = [file for file in files if file.relative.name == DUMP_FILE]
    directories = [file.relative.parent for file in records if DUMP_FORMAT.loads(file.read(), file).at_points]
    for image in images if directories else ():
        if not any(map(image.relative.is_relative_to, directories)):
            raise HandBenchError(f"{directories[0]} is labelled at points, unlike {image}. Load them apart.")
    return bool(directories)


def _get_stem(file: SourceFile) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", str(file.relative).removesuffix(file.relative.suffix)))


def _index_files(layout: MaskLayout, images: Sequence[SourceFile]) -> tuple[FilesByPath, FilesByPath]:
    """Return the layout's images and masks, by their path without its directory, `_mask` and suffix."""
    image_files: FilesByPath = defaultdict(list)
    mask_files: FilesByPath = defaultdict(list)
    if layout.mask_directory is None:
        is_mask = {file: file.relative.name.lower().endswith(f"{_MASK_SUFFIX}.png") for file in images}
        for file in images if any(is_mask.values()) else ():
            (mask_files if is_mask[file] else image_files)[_get_stem(file)].append(file)
    for index, name in ((image_files, layout.image_directory), (mask_files, layout.mask_directory)):
        for file in images if name else ():
            if name in (directories := str(file.relative).lower().split("/")[-2::-1]):
                parts, depth = _get_stem(file).parts, len(directories) - 1 - directories.index(name)
                index[PurePosixPath(*parts[:depth], *parts[depth + 1 :])].append(file)
    for path in [path for path in mask_files if path not in image_files]:
        if path.name[1:].lower().endswith(_MASK_SUFFIX):
            mask_files[path.with_name(path.name[: -len(_MASK_SUFFIX)])] += mask_files.pop(path)
    return dict(image_files), dict(mask_files)


def _list_masks(
    listing: Listing,
    layout: MaskLayout,
    images: Sequence[SourceFile],
    stored: Schema,
    merge: np.ndarray,
    encoding: MaskReading | None,
) -> Iterator[Annotation]:
    def read_frame(image: SourceFile, mask: SourceFile) -> Content:
        source, data = read_source_image(image.location), mask.read()
        try:
            ids = read_mask(data, stored, "the mask", masks=encoding)
        except HandBenchError as error:  # a cause that many masks share is reported once
            hint = " Give it to `hand-bench prepare`, which saves it." * isinstance(error, AmbiguousMaskError)
            raise DatasetValidationError([ValidationIssue(f"{error}{hint}", str(mask))]) from error
        check_same_size(source.image, ids, mask)
        stored.check_ids(ids, mask)
        return Content(source, merge[ids])

    image_files, mask_files = _index_files(layout, images)
    unused = set(images)
    for path in sorted(image_files.keys() | mask_files.keys(), key=str):
        image, mask = image_files.get(path, []), mask_files.get(path, [])
        if mask or not layout.allows_unlabelled:
            unused -= {*image, *mask}
        for found in (image, mask):
            if len(found) > 1:
                listing.issues.append(
                    ValidationIssue(f"{found[0]} and {found[1]} have the same id. Remove one.")
                )
        if image and mask:
            yield path, mask[0], functools.partial(read_frame, image[0], mask[0])
        elif mask or not layout.allows_unlabelled:
            cause = f"no {'image' if mask else 'mask'} of the same name. Add it, or pass --partial."
            listing.missing.append((_extract_split(path)[0], ValidationIssue(cause, str((mask or image)[0]))))
    if unused:
        names = format_truncated_list(sorted(map(str, unused)), 20)
        listing.warnings.append(f"Images that are no labelled frame of the layout are left out: {names}.")


def _list_labelme_annotations(
    listing: Listing, documents: dict[SourceFile, Any], images: Sequence[SourceFile], matcher: LabelMatcher
) -> Iterator[Annotation]:
    stems, labelled = {file: _get_stem(file) for file in images}, set(map(_get_stem, documents))
    counts = Counter(stems.values())
    elsewhere = {stem.name for stem in labelled - counts.keys()}  # their images are in another directory
    for cause, names in {
        "Images without a LabelMe file are left out": [
            file for file, stem in stems.items() if stem not in labelled and stem.name not in elsewhere
        ],
        "Of images that share a LabelMe file, only the one that it names is used": [
            file for file, stem in stems.items() if counts[stem] > 1 and stem in labelled
        ],
    }.items():
        if names:
            listing.warnings.append(f"{cause}: {format_truncated_list(names, 20)}.")
    members = {str(file.relative): file.location for file in images}
    root = Path(listing.source)
    locate = make_file_locator(root) if root.is_dir() else lambda path: members.get(posixpath.normpath(path))
    for file in documents:
        yield _get_stem(file), file, functools.partial(read_annotation, file, matcher, locate)


def _extract_split(path: PurePosixPath) -> tuple[str | None, tuple[str, ...]]:
    """Return the split that a directory in `path` names, and the path's other parts."""
    parts = path.parts
    for depth, directory in enumerate(parts[:-1]):
        if directory.lower() in SPLIT_NAMES:
            return SPLIT_NAMES[directory.lower()], parts[:depth] + parts[depth + 1 :]
    return None, parts


def _make_frames(annotations: Sequence[Annotation]) -> list[ListedFrame]:
    """An id is the path without its split's directory, and without the directories that all frames share."""
    paths = [_extract_split(path) for path, _, _ in annotations]
    levels = zip(*(parts[:-1] for _, parts in paths), strict=False)
    shared_depth = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return [
        ListedFrame("/".join(parts[shared_depth:]), str(file), read, split)
        for (split, parts), (_, file, read) in zip(paths, annotations, strict=True)
    ]
