"""Reading videos and cameras, and writing overlay videos, one frame at a time."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from hand_bench.errors import HandBenchError
from hand_bench.io.images import MAX_PIXELS
from hand_bench.runtime.dependencies import require_modules

VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".3gp", ".mts", ".m2ts")
# FFmpeg detects the format by content, and a playlist with one of those suffixes could name other URLs.
_CONTAINERS = "mov,matroska,avi,mpegts"
_TIME_BASE = Fraction(1, 90_000)
_DEFAULT_FRAME_RATE = 30
_MAX_PIXEL_ASPECT = 4  # a larger ratio is an error in the metadata
_COLOR_MATRICES, _UNSPECIFIED = (0, 1, 4, 5, 6, 7, 9), 2  # H.273 codes; FFmpeg cannot convert the others


class Frame(NamedTuple):
    seconds: float
    pixels: np.ndarray
    """H x W x 3 uint8 RGB."""

    @property
    def image(self) -> Image.Image:
        return Image.fromarray(self.pixels)


class CameraError(HandBenchError):
    """A camera that was delivering frames has stopped."""


def is_video(path: Path) -> bool:
    """Whether `path` has the suffix of a format that `read_video` accepts."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video(path: Path) -> Iterator[Frame]:
    """Yield frames as a player shows them: upright, with square pixels and their own timestamps.

    A truncated file raises after its last frame.
    """
    require_modules("av")
    import av

    if not path.exists():
        raise HandBenchError(f"{path} does not exist.")
    try:
        with av.open(str(path.resolve()), container_options={"format_whitelist": _CONTAINERS}) as container:
            stream = container.streams.best("video")
            if stream is None:
                raise HandBenchError(f"{path} holds no video.")
            yield from _decode_frames(container, stream, path)
    except av.FFmpegError as error:
        raise HandBenchError(
            f"{path} cannot be read as a video ({error.strerror}). Copy it again, or convert it to MP4."
        ) from error


def _decode_frames(container: Any, stream: Any, path: Path) -> Iterator[Frame]:
    import av

    if stream.codec_context is None:
        raise HandBenchError(f"{path} uses an unsupported codec. Convert it to H.264 in MP4.")
    if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
        raise HandBenchError(f"{path} exceeds the limit of {MAX_PIXELS:,} pixels a frame. Downscale it.")
    step = 1 / float(stream.guessed_rate or _DEFAULT_FRAME_RATE)
    start, seconds, converter = None, -step, av.video.reformatter.VideoReformatter()
    for packet in _demux_packets(container, stream, path, step):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if start is not None and not packet.is_corrupt:
                raise
            continue  # a recording may begin before its first keyframe, or end in the middle of a frame
        for frame in frames:
            start = (frame.time or 0) if start is None else start
            has_timestamp = frame.time is not None and frame.time - start > seconds
            seconds = frame.time - start if has_timestamp else seconds + step
            yield Frame(seconds, _convert_for_display(frame, converter, stream.sample_aspect_ratio))
    if start is None:
        raise HandBenchError(f"{path} has no frames that can be decoded. Convert it to MP4.")


def _demux_packets(container: Any, stream: Any, path: Path, step: float) -> Iterator[Any]:
    """Yield the stream's packets, and raise if they end before the duration that the header states."""
    # Matroska states only the duration of its longest stream. A truncated AVI keeps only its frame count.
    length = max(stream.duration or 0, stream.frames if container.format.name == "avi" else 0)
    is_matroska = "matroska" in container.format.name
    duration = (container.duration or 0) / 1e6 if is_matroska else float(length * stream.time_base)
    count, end, is_corrupt = 0, 0.0, False
    for packet in container.demux() if is_matroska else container.demux(stream):
        if packet.size:
            last = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
            end = max(end, float(last * packet.time_base))
        if packet.stream is stream:
            if is_corrupt and not packet.size:
                break
            # Only a corrupt last packet means truncation: FFmpeg also flags the joins of concatenated files.
            count, is_corrupt = count + bool(packet.size), packet.is_corrupt
            yield packet
    if is_corrupt or (count != stream.frames and duration - end > max(1.5 * step, 0.1)):
        raise HandBenchError(f"{path} is truncated, at {end:.1f} of {duration:.1f} seconds. Copy it again.")


def _convert_for_display(frame: Any, converter: Any, pixel_aspect: Fraction | None) -> np.ndarray:
    """Convert to RGB, and apply the pixel aspect and the display matrix, which phones use for rotation."""
    if frame.colorspace not in _COLOR_MATRICES:
        frame.colorspace = _UNSPECIFIED
    pixels = converter.reformat(frame, format="rgb24").to_ndarray()
    if pixel_aspect and pixel_aspect != 1 and 1 / _MAX_PIXEL_ASPECT <= pixel_aspect <= _MAX_PIXEL_ASPECT:
        pixels = cv2.resize(pixels, (max(1, round(frame.width * pixel_aspect)), frame.height))
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # (x, y) to (ax + cy, bx + dy)
        if abs(b) > abs(a):
            pixels, a, d = cv2.transpose(pixels), c, b
        if a < 0 or d < 0:
            pixels = cv2.flip(pixels, -1 if a < 0 and d < 0 else int(a < 0))
    return np.ascontiguousarray(pixels)


def read_camera(index: int) -> Iterator[Frame]:
    """Yield frames without end, dropping those that arrive while the caller is busy."""
    capture = cv2.VideoCapture(index)
    try:
        capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)
        has_frame, pixels = capture.read()
        if not has_frame:
            raise HandBenchError(
                f"Camera {index} gives no image. Check its index (the first is 0), that no other program "
                "is using it, and that this one has permission."
            )
        start, seconds = time.monotonic(), 0.0
        while has_frame:
            yield Frame(seconds, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
            has_frame, pixels = capture.read()
            seconds = time.monotonic() - start
        raise CameraError(f"Camera {index} failed after {seconds:.1f} seconds. Check its connection.")
    finally:
        capture.release()


class VideoWriter:
    """Encodes H.264 in the form that browsers and phones play: 4:2:0, with even sides."""

    def __init__(self, container: Any) -> None:
        # B-frames would reorder uneven timestamps into a wrong duration.
        options = {"preset": "ultrafast", "crf": "22", "bf": "0"}
        self._container, self._last_pts = container, -1
        self._stream = container.add_stream("libx264", _DEFAULT_FRAME_RATE, options)
        codec = self._stream.codec_context
        codec.pix_fmt, codec.time_base = "yuv420p", _TIME_BASE
        codec.thread_type = "FRAME"  # encodes in the background while the next frame is parsed
        codec.color_primaries = codec.color_trc = codec.color_range = 1  # BT.709, limited range
        codec.colorspace = 6  # the BT.601 matrix, which OpenCV converts with

    def write_frame(self, pixels: np.ndarray, seconds: float) -> None:
        """Append an RGB frame. One of another size is letterboxed to the size of the first."""
        import av

        if self._last_pts < 0:
            self._size = pixels.shape[1::-1]
            codec = self._stream.codec_context
            codec.width, codec.height = (length + length % 2 for length in self._size)
        if pixels.shape[1::-1] != self._size:
            pixels = np.asarray(ImageOps.pad(Image.fromarray(pixels), self._size))
        if self._size[0] % 2 or self._size[1] % 2:
            pixels = cv2.copyMakeBorder(
                pixels, 0, self._size[1] % 2, 0, self._size[0] % 2, cv2.BORDER_REPLICATE
            )
        planes: Any = cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        self._last_pts = max(round(seconds / _TIME_BASE), self._last_pts + 1)
        frame.pts, frame.time_base = self._last_pts, _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        self._container.mux(self._stream.encode())


@contextmanager
def open_video_writer(path: Path) -> Iterator[VideoWriter]:
    """Open an MP4 file, which is finalized with its index first if the block succeeds."""
    require_modules("av")
    import av

    try:
        with av.open(str(path.resolve()), "w", "mp4", container_options={"movflags": "+faststart"}) as file:
            writer = VideoWriter(file)
            yield writer
            writer.flush()
    except av.FFmpegError as error:
        if error.errno == errno.ENOSPC:
            raise OSError(error.errno, error.strerror) from error
        raise HandBenchError(f"{path} cannot be written: {error.strerror}.") from error
