"""Drafting LabelMe files with a model, for a person to correct."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from hand_bench.data.custom.layouts import is_labelme
from hand_bench.data.labelme.document import parse_document, serialize_draft
from hand_bench.data.labelme.labels import IGNORE_LABEL
from hand_bench.data.labelme.reading import find_image, is_shown_upright, make_file_locator
from hand_bench.data.labelme.tracing import trace_polygons
from hand_bench.data.readers.files import list_source_files
from hand_bench.errors import HandBenchError
from hand_bench.io.files import write_atomically, write_text
from hand_bench.io.images import IMAGE_SUFFIXES, has_16_bits, open_image, read_file_bytes, read_image
from hand_bench.io.masks import has_images_and_masks
from hand_bench.io.media import is_mask_or_overlay
from hand_bench.io.output_check import check_outputs
from hand_bench.schemas import SCHEMA_FILE, Schema, get_schema
from zoo.annotation.video_sampling import sample_video
from zoo.prediction.files import record_failure
from zoo.prediction.video_io import is_video

# What labelme 7.9 lists on every platform, and the pillow modes that it displays.
_LABELME_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
_LABELME_MODES = ("1", "L", "LA", "P", "PA", "RGB", "RGBA")


def resolve_image_directory(path: Path, interval_seconds: float) -> Path:
    """The directory itself, or for a video the directory of its frames."""
    if path.is_file() and is_video(path):
        return sample_video(path, interval_seconds)
    if not path.is_dir():
        raise HandBenchError(f"{path} is not a directory of images, or a video.")
    if has_images_and_masks(path):
        raise HandBenchError(f"{path} is labelled already, by its masks/. Put new images elsewhere.")
    check_outputs([path / ".lock"])  # rejects the image directory of a labelled dataset
    return path


def find_images(directory: Path, failures: list[Path]) -> tuple[list[Path], list[Path]]:
    """The images under a directory that have no annotation yet, and those that have one."""
    directory = directory.resolve()
    files = list_source_files(directory)
    images = [
        Path(file.location)
        for file in files
        if file.relative.suffix.lower() in IMAGE_SUFFIXES and not is_mask_or_overlay(file.relative)
    ]
    converted = set(images)
    images = [image for image in images if _get_converted_path(image) not in converted]
    stems = {image.with_suffix("") for image in images}
    annotated_stems = set()
    for file in files:
        if file.relative.suffix.lower() == ".json" and Path(file.location).with_suffix("") in stems:
            annotated_stems.add(Path(file.location).with_suffix(""))
            continue
        with record_failure(Path(file.location), failures):
            if is_labelme(file):  # kept apart from its image
                location = find_image(parse_document(file.read(), file), file, make_file_locator(directory))
                annotated_stems |= {Path(os.path.normpath(location)).with_suffix("")} if location else set()
    pending: dict[Path, Path] = {}
    for image in images:
        stem = image.with_suffix("")
        with record_failure(image, failures):
            if stem not in annotated_stems and pending.setdefault(stem, image) != image:
                raise HandBenchError(f"{image} and {pending[stem]} would share one LabelMe file. Rename one.")
    return list(pending.values()), [image for image in images if image.with_suffix("") in annotated_stems]


def read_directory_schema(directory: Path) -> Schema | None:
    """The schema that a directory's annotations are in, if it has one."""
    return get_schema(directory / SCHEMA_FILE) if (directory / SCHEMA_FILE).exists() else None


def read_for_labelme(path: Path) -> tuple[Path, Image.Image]:
    """A file that labelme can show, and the image as it shows it. Any other file gets a JPEG copy."""
    with open_image(data := read_file_bytes(path, path), path) as header:
        # Pillow holds 16-bit colour as RGB, of which labelme would show only the high bytes.
        is_supported = path.suffix.lower() in _LABELME_SUFFIXES and header.mode in _LABELME_MODES
        is_supported &= not has_16_bits(header, data)
    if is_supported:
        return path, read_image(data, path, upright=is_shown_upright(data, path))
    with write_atomically(copy := _get_converted_path(path)) as temporary:
        read_image(data, path).save(temporary, quality=95, subsampling=0)
    return copy, read_image(copy)


def _get_converted_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.jpg")


def write_draft(directory: Path, path: Path, mask: np.ndarray, schema: Schema) -> None:
    """Write a mask's polygons in a LabelMe file beside the image at `path`, and the directory's schema."""
    text = serialize_draft(trace_polygons(mask, schema), path.name, *mask.shape)
    if not (directory / SCHEMA_FILE).exists():
        write_text(directory / SCHEMA_FILE, json.dumps(schema.to_json()) + "\n")
    if not os.path.lexists(path.with_suffix(".json")):  # someone may be labelling meanwhile
        write_text(path.with_suffix(".json"), text)


def find_labelme() -> str | None:
    """The program in this environment, which need not be activated, or else on PATH."""
    return shutil.which("labelme", path=Path(sys.executable).parent) or shutil.which("labelme")


def run_labelme(program: str, directory: Path, schema: Schema) -> None:
    """Open labelme on a directory, with the schema's labels, and wait until it is closed."""
    with tempfile.TemporaryDirectory() as temporary:
        labels = Path(temporary, "labels.txt")
        write_text(labels, "".join(f"{name}\n" for name in (*schema.names, IGNORE_LABEL)))
        command = [program, str(directory.resolve()), "--labels", str(labels), "--logger-level", "warning"]
        status = subprocess.run(command, check=False).returncode
    if status:
        raise HandBenchError(
            f"labelme stopped with status {status}; the files in {directory} are kept. It needs a display. "
            "Without one, pass --no-open and correct the files on another machine."
        )
