"""Rendered frames as a directory: images/<id>.jpg, masks/<id>.png, schema.json and frames.json."""

import io
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from pydantic import BaseModel

from hand_bench.errors import HandBenchError
from hand_bench.io.files import (
    check_can_overwrite,
    get_cache_directory,
    list_files,
    lock_directory,
    write_bytes,
    write_directory_atomically,
    write_text,
)
from hand_bench.io.images import IMAGE_SUFFIXES
from hand_bench.io.masks import encode_mask, read_mask
from hand_bench.io.stored_json import Format
from hand_bench.runtime.terminal import track_progress
from hand_bench.runtime.threads import thread_map
from hand_bench.schemas import SCHEMA_FILE, SCHEMAS, Schema

if TYPE_CHECKING:
    from hand_bench.render import Frame

INDEX_FILE = "frames.json"
STORED_VERSION = 1
"""The renderer's version that the stored splits come from."""

_RENDERED_NAME = re.compile(rf"{STORED_VERSION}/(train|val)-([0-9]+)\.(?:jpg|([0-9a-f]{{68}})\.png)")


class _IndexedFrame(BaseModel, extra="allow"):
    id: str


class _Index(BaseModel):
    frames: list[_IndexedFrame]


_INDEX = Format(_Index, "a list of rendered frames", max_bytes=16 << 30)


def write_frames(
    directory: Path,
    render: Callable[[int], "Frame"],
    seeds: Sequence[int],
    prefix: str,
    *,
    schema: Schema = SCHEMAS["parts"],
    version: int = STORED_VERSION,
    overwrite: bool = False,
) -> None:
    """Render on all cores. Nothing appears until all is done. `overwrite` replaces an earlier set.

    `version` is the renderer's, for the index to record.
    """
    merge = SCHEMAS["parts"].merge_table(schema)

    def write_frame(seed: int) -> str:
        name, frame = format_frame_name(prefix, seed), render(seed)
        get_image_path(out, name).write_bytes(_encode_jpeg(frame))
        get_mask_path(out, name).write_bytes(encode_mask(merge[frame.mask]))
        return json.dumps({"id": name, "seed": seed, **describe_frame(frame)}, separators=(",", ":"))

    with lock_directory(directory):
        previous = _list_previous_files(directory, overwrite)
        with write_directory_atomically(directory, overwrite=overwrite) as out:
            (out / "images").mkdir()
            (out / "masks").mkdir()
            with (out / INDEX_FILE).open("w", encoding="utf-8", newline="\n") as index:
                index.write(f'{{"format":{_INDEX.version},"renderer_version":{version},"frames":[')
                for i, line in enumerate(
                    track_progress(thread_map(write_frame, seeds), f"Rendering {prefix}", len(seeds))
                ):
                    index.write(f"{',' if i else ''}\n{line}")
                index.write("\n]}\n")
            write_text(out / SCHEMA_FILE, json.dumps(schema.to_json()))
            stale = [file for file in previous if not (out / file.relative_to(directory)).exists()]
        for file in stale:
            file.unlink()


def read_index(directory: Path) -> list[dict[str, Any]]:
    """Return each frame's id, seed, attributes and keypoints."""
    return [dict(frame) for frame in _INDEX.load(directory / INDEX_FILE).frames]


def describe_frame(frame: "Frame") -> dict[str, Any]:
    return {**frame.attributes, "keypoints": frame.keypoints.astype(float).round(1).tolist()}


def format_frame_name(prefix: str, seed: int) -> str:
    return f"{prefix}-{seed:05}"


def get_image_path(directory: Path, name: str) -> Path:
    return directory / "images" / f"{name}.jpg"


def get_mask_path(directory: Path, name: str) -> Path:
    return directory / "masks" / f"{name}.png"


def render_stored(split: str, seed: int) -> "Frame":
    """Render a frame of a stored split, which is its first seeds at the renderer's default size."""
    from hand_bench.render import render_scene

    return render_scene(seed, split=split, version=STORED_VERSION)


def format_rendered_names(name: str, merge: np.ndarray) -> tuple[str, str]:
    """Return the names of a frame's image and mask for `read_rendered`. The mask's holds the merge table."""
    table = merge[: len(SCHEMAS["parts"])].tobytes().hex()
    return f"{STORED_VERSION}/{name}.jpg", f"{STORED_VERSION}/{name}.{table}.png"


def read_rendered(file_name: str) -> bytes:
    """Return an image or mask of `train` or `val`. A frame is rendered once, and then serves every schema."""
    if not (match := _RENDERED_NAME.fullmatch(file_name)):
        raise HandBenchError(f"{file_name} is no frame of this hand-bench's rendered splits. Upgrade it.")
    split, seed, table = match.groups()
    directory, name = (
        get_cache_directory() / "rendered" / f"synth-{STORED_VERSION}",
        format_frame_name(split, int(seed)),
    )
    image, mask = get_image_path(directory, name), get_mask_path(directory, name)
    if not (image.exists() and mask.exists()):
        frame = render_stored(split, int(seed))
        write_bytes(image, _encode_jpeg(frame))
        write_bytes(mask, encode_mask(frame.mask))
    if table is None:
        return image.read_bytes()
    return encode_mask(np.frombuffer(bytes.fromhex(table), np.uint8)[read_mask(mask)])


def _encode_jpeg(frame: "Frame") -> bytes:
    file = io.BytesIO()
    Image.fromarray(frame.image).save(file, "JPEG", quality=85, optimize=True)
    return file.getvalue()


def _list_previous_files(directory: Path, overwrite: bool) -> set[Path]:
    """Return the images and masks of an earlier rendering. Raise if the directory has any others."""
    for name in (INDEX_FILE, SCHEMA_FILE):
        check_can_overwrite(directory / name, overwrite)
    names = [frame["id"] for frame in read_index(directory)] if (directory / INDEX_FILE).exists() else []
    kinds = [kind for kind in (directory / "images", directory / "masks") if kind.is_dir()]
    found = {file for kind in kinds for file in list_files(kind, IMAGE_SUFFIXES, recursive=True)}
    if others := found - {
        path(directory, name) for name in names for path in (get_image_path, get_mask_path)
    }:
        raise HandBenchError(f"{min(others)} is not a rendered frame. Choose a directory without other data.")
    return found
