"""Listing a directory's images and videos, so that none is skipped silently."""

from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from hand_bench.errors import format_truncated_list
from hand_bench.io.files import list_files
from hand_bench.io.images import IMAGE_SUFFIXES

_MEDIA_SUFFIXES = (
    *IMAGE_SUFFIXES,
    *(".jxl", ".psd", ".xcf", ".exr", ".hdr", ".svg", ".ico", ".pcx", ".pfm", ".jxr", ".dcm", ".dds", ".qoi"),
    *(".dng", ".raw", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"),
    *(".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".asf", ".flv", ".3gp"),
    *(".mts", ".m2ts", ".ts", ".ogv", ".mxf", ".vob", ".dv", ".y4m", ".h264", ".h265", ".hevc", ".mjpeg"),
    *(".mjpg", ".qt", ".heics", ".avifs", ".insv", ".lrv", ".3g2"),
)


class Media(NamedTuple):
    files: list[Path]
    """The files with the requested suffixes."""
    skipped: list[Path]
    """Every other image and video."""


def list_media(
    directory: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, *, recursive: bool = False
) -> Media:
    """A directory's files with these lower-case suffixes, and its other media files, both sorted."""
    paths = list_files(directory, (*suffixes, *_MEDIA_SUFFIXES), recursive=recursive)
    return Media(
        [path for path in paths if path.suffix.lower() in suffixes],
        [path for path in paths if path.suffix.lower() not in suffixes],
    )


def is_media(path: PurePath) -> bool:
    """Whether a name is that of an image or a video, in a format that we read or not."""
    return path.suffix.lower() in _MEDIA_SUFFIXES


def is_mask_or_overlay(relative: PurePath) -> bool:
    """Whether a path lies in masks/ or overlays/, whose files are not inputs."""
    return bool({"masks", "overlays"} & set(relative.parts))


def format_skipped_files(paths: Sequence[object]) -> str:
    """A sentence that names the media files that a command does not read."""
    return f"Skipped {format_truncated_list(paths, 20)}: this command does not read that kind of file."
