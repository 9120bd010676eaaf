"""Saving some of a video's frames as images, so that they can be annotated."""

import glob
import os
from itertools import chain, count
from pathlib import Path

from hand_bench.io.files import list_files, write_directory_atomically
from hand_bench.io.images import IMAGE_SUFFIXES
from hand_bench.io.media import format_skipped_files, is_mask_or_overlay, list_media
from hand_bench.runtime.terminal import stderr
from zoo.prediction.files import record_failure
from zoo.prediction.video_io import VIDEO_SUFFIXES, is_video, read_video

_SOURCE_FILE = ".video"
"""In a directory of frames, holds the name of the video that they came from."""


def sample_videos(directory: Path, interval_seconds: float, failures: list[Path]) -> None:
    """Sample each video under a directory. Media that cannot be read are named, and added to `failures`."""
    files, skipped = list_media(directory, IMAGE_SUFFIXES + VIDEO_SUFFIXES, recursive=True)
    if skipped:
        stderr.print(format_skipped_files(skipped))
        failures += skipped
    for video in filter(is_video, files):
        if not is_mask_or_overlay(video.relative_to(directory)):
            with record_failure(video, failures):
                sample_video(video, interval_seconds)


def sample_video(video: Path, interval_seconds: float) -> Path:
    """Save a frame every `interval_seconds` in a directory named after the video, and return that directory.

    A video is sampled once, so frames that were deleted since stay deleted. One that cannot be read to its
    end leaves nothing, so that it is sampled in full once it has been restored.
    """
    directory, is_sampled = _find_frame_directory(video)
    if is_sampled:
        return directory
    with write_directory_atomically(directory) as temporary:
        next_seconds = 0.0
        for index, frame in enumerate(read_video(video)):
            seconds = frame.seconds + 1e-6  # by the clock, since phones vary their frame rate
            if seconds >= next_seconds:
                frame.image.save(temporary / f"{directory.name}_{index:06}.jpg", quality=95)
                next_seconds = (seconds // interval_seconds + 1) * interval_seconds
        (temporary / _SOURCE_FILE).write_bytes(os.fsencode(video.name))
    return directory


def _find_frame_directory(video: Path) -> tuple[Path, bool]:
    """`clip/` for `clip.mp4`, or `clip_mp4/` if that is another video's, and whether it is filled already."""
    qualified_name = f"{video.stem}_{video.suffix[1:]}"
    names = chain([video.stem, qualified_name], (f"{qualified_name}_{index}" for index in count(2)))
    for directory in map(video.with_name, names):
        if (directory / _SOURCE_FILE).is_file():
            if (directory / _SOURCE_FILE).read_bytes() == os.fsencode(video.name):
                return directory, True
        elif any(directory.glob(f"{glob.escape(directory.name)}_{'[0-9]' * 6}.jpg")):
            # Frames with no source file are this video's if no other video could have made them.
            same_stem_videos = [
                each for each in list_files(video.parent, VIDEO_SUFFIXES) if each.stem == directory.name
            ]
            if same_stem_videos == [video]:
                return directory, True
        elif not directory.is_file():
            break
    return directory, False
