"""Removing private metadata, such as GPS position, author and camera, from an image before its upload."""

import contextlib

from PIL import ExifTags, Image

from hand_bench.data.locations import encode_png
from hand_bench.errors import HandBenchError
from hand_bench.io.image_metadata import remove_metadata
from hand_bench.io.images import get_orientation, open_image, read_image

_HARMLESS = {"dpi", "aspect", "gamma", "srgb", "chromaticity", "icc_profile", "interlace", "transparency"}


def strip_metadata(data: bytes, name: object) -> bytes:
    """A file that decodes to the same upright pixels. One without private metadata keeps its bytes."""
    with open_image(data, name) as image:
        if image.format == "PNG":
            image.load()  # text may follow the pixels
            if image.info.keys() <= _HARMLESS:
                return data
        is_jpeg, orientation = image.format in ("JPEG", "MPO"), get_orientation(image)
    stripped = _strip_jpeg(data, orientation) if is_jpeg else None
    if stripped == data:
        return data
    expected = read_image(data, name)
    with contextlib.suppress(HandBenchError):
        if stripped and read_image(stripped).tobytes() == expected.tobytes():
            return stripped
    return encode_png(expected)


def _strip_jpeg(data: bytes, orientation: int) -> bytes:
    data = remove_metadata(data, (b"JFIF\0", b"ICC_PROFILE\0"))
    if orientation == 1:
        return data
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    payload = exif.tobytes()
    return data[:2] + b"\xff\xe1" + (len(payload) + 2).to_bytes(2) + payload + data[2:]
