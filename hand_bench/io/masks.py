"""Reading, writing and resizing masks without changing an id."""

from pathlib import Path
from typing import Literal, cast, get_args

import numpy as np
from PIL import Image

from hand_bench.errors import HandBenchError, make_unknown_name_error
from hand_bench.io.files import StrPath, write_bytes
from hand_bench.io.images import decode_image, read_file_bytes
from hand_bench.schemas import IGNORE, SCHEMAS, Colour, Schema, SchemaLike, get_schema

MaskReading = Literal["ids", "colours", "binary"]

_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)


class AmbiguousMaskError(HandBenchError):
    """A mask file that two encodings fit with different ids, so that `masks` must choose one."""


def parse_mask_reading(masks: str | None) -> MaskReading | None:
    if masks not in (None, *get_args(MaskReading)):
        raise make_unknown_name_error("mask encoding", str(masks), get_args(MaskReading))
    return cast(MaskReading | None, masks)


def read_mask(
    source: StrPath | bytes,
    schema: SchemaLike | None = None,
    name: object = None,
    *,
    masks: MaskReading | None = None,
) -> np.ndarray:
    """Read a mask file as an H x W uint8 array of class ids, in which 255 means "ignore".

    Args:
        source: The file's path or bytes.
        schema: The schema of the mask. It is needed for masks in colour.
        name: What error messages call the mask. By default, its path.
        masks: How the file stores its classes. With `"ids"`, grey values and palette indices are the ids.
            With `"colours"`, the file shows the schema's colours, or its ids as shades of grey. With
            `"binary"`, black is the background and the one other colour is class 1. By default, a file is
            read in the one way that fits it, and rejected if two ways fit and disagree.

    Example:
        ids = hand_bench.read_mask("masks/00042.png", "finger")
    """
    name = name or ("The mask" if isinstance(source, bytes) else source)
    schema = None if schema is None else get_schema(schema)
    masks = parse_mask_reading(masks)
    if masks == "binary" and schema is not None and len(schema) != 2:
        raise HandBenchError(
            f"Binary masks have two classes, but schema {schema.name!r} has {len(schema)}. Use schema 'hand'."
        )
    data = read_file_bytes(source, name)
    image, deep, animated = decode_image(data, name)
    if image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression")):
        raise HandBenchError(f"{name} is a JPEG, which blurs ids. Save masks as PNG.")
    if image.format in ("HEIF", "AVIF") or (image.format == "WEBP" and b"VP8L" not in data):
        raise HandBenchError(f"{name} is a lossy {image.format} file, which blurs ids. Save masks as PNG.")
    if animated:
        raise HandBenchError(f"{name} holds several images. Save each mask in a file of its own.")
    if image.mode in ("P", "1"):
        return _decode_palette(image, schema, masks, name)
    if len(image.getbands()) == 1:
        return _decode_grey(np.array(image), schema, masks, name)
    return _decode_channels(np.asarray(image.convert("RGBA")) if deep is None else deep, schema, masks, name)


def as_ids(values: np.ndarray, name: object) -> np.ndarray:
    """Return whole numbers from 0 to 255 as uint8. Anything else raises, where a cast would wrap around."""
    if values.dtype == np.uint8:
        return values
    invalid = values[~((values >= 0) & (values <= IGNORE) & (values % 1 == 0))]
    if invalid.size:
        raise HandBenchError(f"{name} holds {invalid[0]}, which is not an id from 0 to 255.")
    return values.astype(np.uint8)


def encode_mask(mask: np.ndarray, *, filtered: bool = True) -> bytes:
    """Encode a mask as the bytes of a grey PNG. Without row filters it is smaller and faster to decode."""
    import cv2  # twice as fast as pillow here, and scoring never needs it

    mask = np.asarray(mask)
    if mask.ndim != 2 or not mask.size:
        raise HandBenchError(f"A mask must be H x W, not {mask.shape}.")
    parameters = () if filtered else (cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)
    return cv2.imencode(".png", as_ids(mask, "The mask"), parameters)[1].tobytes()


def write_mask(path: StrPath, mask: np.ndarray) -> None:
    """Write a mask as a grey PNG whose values are the ids.

    Args:
        path: The file to write. An existing file is replaced.
        mask: An H x W array of whole numbers from 0 to 255.

    Example:
        hand_bench.write_mask("predictions/00042.png", logits.argmax(0).numpy())
    """
    write_bytes(path, encode_mask(mask))


def has_images_and_masks(directory: Path) -> bool:
    """Return whether a directory is laid out as a dataset, whose masks/ is then ground truth."""
    return {"images", "masks"} <= {path.name.lower() for path in directory.iterdir() if path.is_dir()}


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize a mask to (height, width) by nearest neighbour."""
    return np.array(Image.fromarray(as_ids(mask, "The mask")).resize(size[::-1], Image.Resampling.NEAREST))


def _decode_grey(
    values: np.ndarray, schema: Schema | None, masks: MaskReading | None, name: object
) -> np.ndarray:
    if masks == "binary":
        return _decode_binary(values, name)
    ids = as_ids(values, name)
    if masks == "colours":
        return _look_up_ids(
            _map_colours_to_ids([(grey,) * 3 for grey in range(256)], schema), ids, schema, name
        )
    if masks is None and schema is not None and len(schema) == 2 and IGNORE in ids and 1 not in ids:
        raise AmbiguousMaskError(
            f"{name} holds 255 and no 1, so 255 may mean {schema.names[1]!r} or 'ignore'. Pass "
            "--masks binary for the first, or --masks ids for the second (masks= in Python)."
        )
    return ids


def _decode_palette(
    image: Image.Image, schema: Schema | None, masks: MaskReading | None, name: object
) -> np.ndarray:
    indices = np.array(image, np.uint8)
    if masks == "ids":
        return indices
    used = np.flatnonzero(np.bincount(indices.ravel()) if image.mode == "1" else image.histogram()).tolist()
    palette = _read_palette(image)
    if masks == "binary":
        codes = {colour: code for code, colour in enumerate([_BLACK, *set(palette) - {_BLACK}])}
        return _decode_binary(np.array([codes[colour] for colour in palette])[indices], name)
    by_colour = _map_colours_to_ids(palette, schema)
    if masks == "colours":
        return _look_up_ids(by_colour, indices, schema, name)

    # Tools that shrink a PNG renumber its palette, so the colours may be right and the indices wrong.
    classes = len(schema or SCHEMAS["parts"])
    colour_ids = [by_colour[index] for index in used]
    colours_fit = min(colour_ids) >= 0 and len(set(colour_ids)) == len(used)
    indices_fit = all(index < classes or index == IGNORE for index in used)
    if colours_fit and not indices_fit:
        return _look_up_ids(by_colour, indices, schema, name)
    white_is_one = (schema is None or classes == 2) and all(palette[i] == (255 * i,) * 3 for i in used)
    background_moved = by_colour[0] != 0 and any(by_colour[i] == 0 for i in used if i != IGNORE)
    if colour_ids != used and not white_is_one and (colours_fit or background_moved):
        index = next(i for i in used if by_colour[i] != i and by_colour[i] >= 0)
        raise AmbiguousMaskError(
            f"{name} can be read in two ways: its palette index {index} has the colour {palette[index]}, "
            f"which stands for id {by_colour[index]}. Pass --masks ids if the indices are the ids, "
            "--masks colours if the colours are right, or --masks binary for hands on black "
            "(masks= in Python)."
        )
    entries = len(image.getpalette() or ()) // 3
    if colour_ids != used and schema is not None and not white_is_one and entries < classes:
        raise AmbiguousMaskError(
            f"{name} has a palette of {entries} colours, but schema {schema.name!r} has {classes} classes, "
            "so an editor may have renumbered it. Pass --masks ids if the indices are the ids, or list your "
            "colours in a schema and pass --masks colours (masks= in Python)."
        )
    return _decode_grey(indices, schema, masks, name)


def _read_palette(image: Image.Image) -> list[Colour]:
    """Return 256 colours by index. Transparent is black, and a missing entry is its own grey."""
    if image.mode == "1":
        return [_BLACK, *[_WHITE] * 255]
    values = image.getpalette() or []
    palette = list(zip(values[::3], values[1::3], values[2::3], strict=True))
    palette += [(grey,) * 3 for grey in range(len(palette), 256)]
    alphas = image.info.get("transparency", b"")
    for index in [alphas] if isinstance(alphas, int) else [i for i, alpha in enumerate(alphas) if not alpha]:
        palette[index % 256] = _BLACK
    return palette


def _decode_channels(
    pixels: np.ndarray, schema: Schema | None, masks: MaskReading | None, name: object
) -> np.ndarray:
    rgb = pixels[..., :3]
    if pixels.shape[2] == 4 and not (visible := pixels[..., 3] > 0).all():
        rgb = rgb * visible[..., None]  # transparent is background
    if pixels.shape[2] == 4 and not rgb.any() and pixels[..., 3].min() != pixels[..., 3].max():
        raise HandBenchError(f"{name} is drawn only in its transparency. Save the ids as a grey PNG.")
    red, green, blue = rgb[..., 0], rgb[..., 1], rgb[..., 2]
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    has_grey_class = schema is not None and any(r == g == b > 0 for r, g, b in schema.colours)
    if is_grey and (masks is not None or not has_grey_class):
        return _decode_grey(red.copy(), schema, masks, name)
    if rgb.dtype != np.uint8 and rgb.max() > 255:
        rgb = rgb >> 8
    packed = rgb.astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32)
    if masks == "binary":
        return _decode_binary(packed, name)
    if schema is None or masks == "ids":
        raise HandBenchError(f"{name} is in colour, so it holds no ids. Give its schema and --masks colours.")
    found, inverse = np.unique(packed, return_inverse=True)
    colours = [(value >> 16, value >> 8 & 255, value & 255) for value in found[:257].tolist()]
    ids = _map_colours_to_ids(colours, schema)
    if min(ids) < 0:
        raise HandBenchError(
            f"{name} holds the colour {colours[ids.index(-1)]}, which schema {schema.name!r} does not use. "
            "Save the ids as a grey PNG, and resize masks only by nearest neighbour."
        )
    return np.array(ids, np.uint8)[inverse].reshape(red.shape)


def _map_colours_to_ids(colours: list[Colour], schema: Schema | None) -> list[int]:
    """Return the id that each colour stands for, as a colour of the schema or as a grey, or else -1."""
    ids = {(grey, grey, grey): grey for grey in (*range(len(schema or SCHEMAS["parts"])), IGNORE)}
    if schema is not None:
        ids |= {colour: i for i, colour in enumerate(schema.colours)}
    return [ids.get(colour, -1) for colour in colours]


def _look_up_ids(ids: list[int], values: np.ndarray, schema: Schema | None, name: object) -> np.ndarray:
    found = np.array(ids, np.int16)[values]
    if found.min() < 0:
        owner = "no schema was given" if schema is None else f"schema {schema.name!r} does not use it"
        raise HandBenchError(
            f"{name} cannot be read by its colours: value {values[found < 0][0]} has a colour, but {owner}. "
            "If the values are the ids, pass --masks ids (masks= in Python)."
        )
    return found.astype(np.uint8)


def _decode_binary(values: np.ndarray, name: object) -> np.ndarray:
    foreground = values != 0
    if foreground.any() and values[foreground].min() != values[foreground].max():
        raise HandBenchError(
            f"{name} is not a binary mask: it has more than one value besides black. If its edges are "
            "smoothed, threshold it first."
        )
    return foreground.astype(np.uint8)
