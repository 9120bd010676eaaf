"""The one image reader: a file becomes 8-bit RGB pixels, as a viewer shows them."""

import functools
import io
import os
import re
import struct
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from hand_bench.errors import HandBenchError
from hand_bench.io.files import StrPath
from hand_bench.io.image_metadata import EXIF_BLOCKS, remove_metadata

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 512 << 20
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".heic", ".heif", ".hif", ".avif"),
    *(".jfif", ".jpe", ".mpo", ".gif", ".jp2", ".tga", ".ppm", ".pgm"),
)

ImageLike = StrPath | bytes | Image.Image | np.ndarray

_DECODER_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    LookupError,
    EOFError,
    RuntimeError,
    struct.error,
)
_RAW_MODE_16_BIT = re.compile(r";16[BLN]|, 65535")  # how pillow's decoders are told of 16 bits a channel
_MIN_LEVEL_COUNT = 16
_JPEG_2000_HEADER, _JPEG_2000_DEPTH = b"\xff\x4f\xff\x51", 42
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# The setting is global in pillow, so it also holds when `datasets` decodes an image.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors write megabytes of XMP


def read_image(source: ImageLike, name: object = None, *, upright: bool = True) -> Image.Image:
    """Read an image as 8-bit RGB. Transparent pixels become white, unless all have the same alpha.

    Args:
        source: A file's path or bytes, a PIL image, or a grey, RGB or RGBA array with its channels last.
            Integers of more than 8 bits are scaled by the bit depth that they use. Floats must lie
            in [0, 1]. Both ignore the brightest 0.1% of the pixels, which are clipped.
        name: What error messages call the image. By default, its path.
        upright: Apply the EXIF or XMP orientation.

    Example:
        image = hand_bench.read_image("IMG_0001.HEIC")
    """
    name = name or (source if isinstance(source, str | os.PathLike) else "The image")
    if isinstance(source, np.ndarray):
        source = _convert_array(source, name)
    if isinstance(source, Image.Image):
        _check_size(source, name)
        with _translate_errors(name):
            source.load()
        image, deep_values = source, None
    elif isinstance(source, str | bytes | os.PathLike):
        image, deep_values, is_animated = decode_image(source, name)
        if is_animated:
            warnings.warn(f"{name} holds several images. Only the first is read.", stacklevel=2)
    else:
        raise HandBenchError(f"An image is a path, a PIL image or an array, not a {type(source).__name__}.")
    transpose = _TRANSPOSES.get(get_orientation(image)) if upright else None
    profile = image.info.get("icc_profile") if image.mode == "RGB" else None
    rgb_image = _convert_to_rgb(image if deep_values is None else _convert_array(deep_values, name), name)
    rgb_image = rgb_image.copy() if transpose is None else rgb_image.transpose(transpose)
    rgb_image.info = {"icc_profile": profile} if profile else {}
    return rgb_image


def decode_image(source: StrPath | bytes, name: object) -> tuple[Image.Image, np.ndarray | None, bool]:
    """Decode a file's first image, without applying its orientation.

    Returns the image, its RGB or RGBA values if they are deeper than pillow can hold, and whether the
    file has more pages or frames.
    """
    with _translate_errors(name):
        data = read_file_bytes(source, name)
        image, is_deep = _open_leniently(data, name, load=True)
        # The further images in a phone's JPEG or HEIC are previews and depth maps.
        is_animated = image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)
    return image, _decode_16_bit_colour(data, len(image.mode), name) if is_deep else None, is_animated


@contextmanager
def open_image(source: StrPath | bytes, name: object = None) -> Iterator[ImageFile.ImageFile]:
    """An image file, not yet decoded. An error while opening or decoding it is reported under `name`."""
    name = name or ("The image" if isinstance(source, bytes) else source)
    with (
        _translate_errors(name),
        _open_leniently(read_file_bytes(source, name), name, load=False)[0] as image,
    ):
        yield image


def read_file_bytes(source: StrPath | bytes, name: object) -> bytes:
    """The bytes of an image file."""
    if isinstance(source, bytes):
        return source
    with _translate_errors(name):
        if Path(source).stat().st_size > MAX_FILE_BYTES:
            raise HandBenchError(f"{name} is past the limit of {MAX_FILE_BYTES >> 20} MB for an image.")
        return Path(source).read_bytes()


def get_orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8. It is 1, which is upright, if the metadata is absent or broken."""
    with suppress(*_DECODER_ERRORS):
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in _TRANSPOSES:
            return int(orientation)
    return 1


@contextmanager
def _translate_errors(name: object) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise HandBenchError(f"{name} is past the limit of {MAX_PIXELS:,} pixels. Shrink it.") from error
    except FileNotFoundError as error:
        raise HandBenchError(f"{name} does not exist.") from error
    except Image.UnidentifiedImageError as error:
        raise HandBenchError(f"{name} is empty, damaged or not an image in a supported format.") from error
    except _DECODER_ERRORS as error:
        raise HandBenchError(f"{name} cannot be read ({error}). Copy or save it again.") from error


def _open_leniently(data: bytes, name: object, *, load: bool) -> tuple[ImageFile.ImageFile, bool]:
    """The image, and whether it has 16-bit colour. Pillow gives up at broken metadata; this does not."""

    def open_bytes(file: bytes) -> tuple[ImageFile.ImageFile, bool]:
        if file.startswith(b"ftyp", 4):
            _register_heif_opener()
        image = Image.open(io.BytesIO(file))
        _check_size(image, name)
        is_deep = image.mode in ("RGB", "RGBA") and has_16_bits(image, file)
        if load:
            image.load()
        return image, is_deep

    try:
        return open_bytes(data)
    except _DECODER_ERRORS:
        for keep in (EXIF_BLOCKS, ()):
            with suppress(*_DECODER_ERRORS):
                return open_bytes(remove_metadata(data, keep))
        raise


@functools.cache
def _register_heif_opener() -> None:
    if sys.version_info < (3, 15):  # pi-heif is pillow-heif without its GPL encoder, but has no later wheels
        from pi_heif import register_heif_opener
    else:
        from pillow_heif import register_heif_opener
    register_heif_opener()


def has_16_bits(image: ImageFile.ImageFile, data: bytes) -> bool:
    if image.format == "JPEG2000":  # its header has the number of bits less one, which pillow does not keep
        return data[data.index(_JPEG_2000_HEADER) + _JPEG_2000_DEPTH] == 15
    return any(_RAW_MODE_16_BIT.search(str(tile[3])) for tile in image.tile)


def _decode_16_bit_colour(data: bytes, channels: int, name: object) -> np.ndarray:
    import cv2  # pillow keeps only the high byte of 16-bit colour, which is 0 in a mask

    values = cv2.imdecode(np.frombuffer(remove_metadata(data), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.ndim != 3:
        raise HandBenchError(f"{name} has 16-bit colour that cannot be read. Save it again as PNG.")
    return values[..., [2, 1, 0, 3][: min(channels, values.shape[2])]]  # a fourth may not be alpha


def _check_size(image: Image.Image, name: object) -> None:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        size = f"{image.width}x{image.height}"
        raise HandBenchError(f"{name} is {size}; the limit is 1 to {MAX_PIXELS:,} pixels.")


def _convert_to_rgb(image: Image.Image, name: object) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip 16-bit grey to black or white
        grey = _convert_to_8_bits(np.asarray(image), name)
        image = Image.fromarray(255 - grey if _is_zero_white(image) else grey)
    with _translate_errors(name):
        if image.has_transparency_data:
            image = _composite_on_white(image.convert("RGBA"), name)
        return image if image.mode == "RGB" else image.convert("RGB")


def _composite_on_white(image: Image.Image, name: object) -> Image.Image:
    alpha_counts, pixel_count = image.getchannel("A").histogram(), image.width * image.height
    if (
        pixel_count in alpha_counts
    ):  # screen grabbers fill an unused fourth channel with 0 or another constant
        return image
    if alpha_counts[0] > 0.9 * pixel_count:
        pixels = np.asarray(image)
        hidden = pixels[pixels[..., 3] == 0]
        if (hidden != hidden[0]).any(axis=1).mean() > 0.5:
            warnings.warn(
                f"{name} is over 90% transparent, and is read as white there. If its fourth channel is not "
                "alpha, as in a screen capture, pass only the first three.",
                stacklevel=2,
            )
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)


def _is_zero_white(image: Image.Image) -> bool:
    """A TIFF may say so. Pillow then inverts grey of up to 8 bits, but not deeper grey."""
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0


def _convert_array(array: np.ndarray, name: object) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise HandBenchError(f"An image array must be H x W, H x W x 3 or H x W x 4, not {array.shape}.")
    if array.dtype != np.uint8 and array.shape[2:] == (4,):  # alpha has a depth of its own
        array = np.dstack([_convert_to_8_bits(array[..., :3], name), _convert_to_8_bits(array[..., 3], name)])
    return Image.fromarray(_convert_to_8_bits(array, name))


def _convert_to_8_bits(values: np.ndarray, name: object) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "fiu":
        raise HandBenchError(f"{name} holds {values.dtype} values. Give 8-bit pixels.")
    # Hot pixels and highlights must not decide the scale. Black ones are left out, so a small subject counts.
    brightness = (values.max(axis=2) if values.ndim == 3 else values).ravel()
    brightness = np.sort(brightness[brightness != 0] if brightness.any() else brightness)
    outlier_count = min(1 + brightness.size // 1000, brightness.size // 2)
    dark, bright = brightness[outlier_count], brightness[-1 - outlier_count]
    if not values.min() >= 0 or (values.dtype.kind == "f" and bright > 1):
        raise HandBenchError(
            f"{name} holds {values.dtype} values from {values.min():g} to {values.max():g}, so its black and "
            "white are not known. Give 8-bit pixels, or floats from 0 to 1."
        )
    if values.dtype.kind == "f":
        scale, pixels = 255.0, (values.clip(0, 1) * 255).round()
    else:  # cameras store 10, 12 or 14 bits in 16, and no field of the file says so
        bit_count = int(bright).bit_length()
        shift = max(0, bit_count + bit_count % 2 - 8)
        scale, pixels = 2.0**-shift, np.minimum(values >> shift, 255, dtype=np.int64)
    darkest = dark if brightness.size * values[0, 0].size == values.size else 0
    if scale != 1 and 0 < float(bright - darkest) * scale < _MIN_LEVEL_COUNT:
        warnings.warn(
            f"{name} holds only values from {darkest:g} to {bright:g}, so it is almost blank in 8 bits. "
            "Stretch its contrast first.",
            stacklevel=2,
        )
    return pixels.astype(np.uint8)
