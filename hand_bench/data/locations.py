"""Where a table says that a sample's file is: a path, or an address whose file is made when it is read.

    hand-bench://<quoted path of a zip>/<member>    a member of a zip
    hand-bench://mirror/<quoted location>.png       that image, flipped from left to right
    hand-bench://png/<quoted location>.png          that image, as `read_image` shows it
    hand-bench://synth/<name>                       an image or mask that is rendered on first use

A zip's path is absolute, so it cannot be mistaken for one of the other three.
"""

import functools
import io
import os
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import fsspec
from PIL import Image, ImageOps

from hand_bench.errors import HandBenchError
from hand_bench.io.images import MAX_FILE_BYTES, read_image

MIRROR, PNG, SYNTH = "mirror", "png", "synth"

_PROTOCOLS = ("hand-bench", "hand-bench-zip")  # datasets saved by version 0.1 use the second
_ADDRESS = re.compile(r"hand-bench(?:-zip)?://([^/]*)/(.*)")


def make_address(container: str, name: str) -> str:
    """Return the location of `name` in a zip, or in `SYNTH`."""
    return f"hand-bench://{quote(container, safe='')}/{quote(name)}"


def make_converted_address(kind: str, location: str) -> str:
    """Return the location of an image's `MIRROR` or `PNG`."""
    return f"hand-bench://{kind}/{quote(location, safe='')}.png"


def read_location(location: str, max_bytes: int = -1) -> bytes:
    """Return a file's bytes. With `max_bytes`, only that many are sure to be read."""
    container, name = _parse_location(location)
    if container in (MIRROR, PNG):
        return encode_png(read_location_image(location), compression=0 if container == MIRROR else 1)
    if container == SYNTH:
        from hand_bench.data.rendered_frames import read_rendered  # pydantic would slow a worker's start

        return read_rendered(name)
    try:
        if container is None:
            check_size(Path(name).stat().st_size, name)
            with Path(name).open("rb") as file:
                return file.read(max_bytes)
        archive = open_zip(Path(container))
        check_size(archive.getinfo(name).file_size, describe_location(location))
        with archive.open(name) as member:
            return member.read(max_bytes)
    except (OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise HandBenchError(f"{describe_location(location)} cannot be read: {error}") from error


def read_location_image(location: str) -> Image.Image:
    """Return the decoded image. Unlike `read_location`, this never encodes a mirror or a converted image."""
    container, name = _parse_location(location)
    if container in (MIRROR, PNG):
        return (
            ImageOps.mirror(read_location_image(name)) if container == MIRROR else read_location_image(name)
        )
    return read_image(read_location(location), describe_location(location))


def describe_location(location: str) -> str:
    container, name = _parse_location(location)
    if container in (MIRROR, PNG):
        return describe_location(name)
    return name if container is None else f"{container}/{name}"


def encode_png(image: Image.Image, compression: int = 1) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=compression, icc_profile=None)
    return file.getvalue()


def check_size(size: int, name: object) -> None:
    if size > MAX_FILE_BYTES:
        raise HandBenchError(f"{name} is past the limit of {MAX_FILE_BYTES >> 20} MB.")


def open_zip(path: Path) -> zipfile.ZipFile:
    # Each process opens its own, since forked loader workers would otherwise share one file position.
    return _open_cached_zip(path, path.stat().st_ctime_ns, os.getpid())


@functools.lru_cache(maxsize=4)
def _open_cached_zip(path: Path, changed: int, process: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def _parse_location(location: str) -> tuple[str | None, str]:
    """Return the file's container, which is None for a plain path, and its name there."""
    if match := _ADDRESS.fullmatch(location):
        container, name = map(unquote, match.groups())
        return container, name.removesuffix(".png") if container in (MIRROR, PNG) else name
    return None, location


class Locations(fsspec.AbstractFileSystem):
    """Lets `datasets` read these addresses. fsspec's own `zip://` would parse RHD's index for every image."""

    protocol = _PROTOCOLS

    def _open(self, path: str, *args: Any, **kwargs: Any) -> io.BytesIO:
        return io.BytesIO(read_location(f"hand-bench://{path}"))

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        return {"name": path, "type": "file", "size": len(self._open(path).getvalue())}


for _protocol in _PROTOCOLS:
    fsspec.register_implementation(_protocol, Locations, clobber=True)
