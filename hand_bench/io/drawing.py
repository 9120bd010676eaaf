"""Mask visualizations: overlays, legends and contact sheets.

`HandParser` imports this module, so Pillow's slow drawing modules are imported only where they are used.
"""

import functools
import importlib.util
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from hand_bench.schemas import Schema

_BACKGROUND_COLOUR, _TEXT_COLOUR = (24, 24, 28), (235, 235, 235)


def draw_overlay(image: Image.Image, mask: np.ndarray, schema: Schema) -> Image.Image:
    """A copy of an RGB image, tinted as by `tint_pixels`."""
    return Image.fromarray(tint_pixels(np.array(image), mask, schema))


def tint_pixels(pixels: np.ndarray, mask: np.ndarray, schema: Schema) -> np.ndarray:
    """Tint H x W x 3 RGB `pixels` in place, and return them: hands strongly, other foreground faintly."""
    opacity = np.full(256, 100, np.uint8)
    opacity[0] = 0
    opacity[schema.hand_ids] = 170
    x, y, width, height = cv2.boundingRect(cv2.LUT(mask, opacity))
    if width:
        region = np.s_[y : y + height, x : x + width]
        class_ids = cv2.cvtColor(mask[region], cv2.COLOR_GRAY2RGB)
        tints = (schema.palette * (opacity[:, None] / 255)).round().astype(np.uint8)
        dimmed = cv2.multiply(pixels[region], cv2.LUT(class_ids, 255 - opacity), scale=1 / 255)
        pixels[region] = cv2.add(dimmed, cv2.LUT(class_ids, tints[None]))
    return pixels


def draw_points(image: Image.Image, points: np.ndarray, colours: np.ndarray) -> Image.Image:
    """A copy of the image with a dot at each (x, y), since a single pixel would not be visible."""
    from PIL import ImageDraw

    image = image.copy()
    draw = ImageDraw.Draw(image)
    for point, colour in zip(points.tolist(), colours.tolist(), strict=True):
        draw.circle(point, max(image.size) / 64, fill=tuple(colour), outline="white")
    return image


def append_legend(image: Image.Image, schema: Schema, ids: Iterable[int] | None = None) -> Image.Image:
    """The image above a legend of `ids`, by default every class that `draw_overlay` tints."""
    from PIL import ImageDraw

    class_ids = [i for i in (range(len(schema)) if ids is None else ids) if i < len(schema)]
    class_ids = [i for i in class_ids if i or i in schema.hand_ids]
    font_size = max(11, min(image.size) // 45)
    font, line_height = _load_font(font_size), round(font_size * 1.5)
    text_width = round(max((font.getlength(schema.names[i]) for i in class_ids), default=0))
    column_width = text_width + 2 * line_height
    width = max(image.width, column_width)
    column_count = width // column_width
    row_count = -(-len(class_ids) // column_count)
    legend_height = row_count * line_height + line_height // 2 if row_count else 0
    canvas = Image.new("RGB", (width, image.height + legend_height), _BACKGROUND_COLOUR)
    canvas.paste(image)
    draw = ImageDraw.Draw(canvas)
    for index, class_id in enumerate(class_ids):
        x = index % column_count * column_width + line_height // 3
        y = image.height + index // column_count * line_height + line_height // 3
        draw.rectangle((x, y + 1, x + font_size - 1, y + font_size), fill=schema.colours[class_id])
        draw.text((x + line_height, y), schema.names[class_id], fill=_TEXT_COLOUR, font=font)
    return canvas


def draw_contact_sheet(
    tiles: Sequence[tuple[str, Image.Image]], columns: int = 6, side: int = 240
) -> Image.Image:
    """A grid of (caption, image) `tiles`, each `side` pixels wide."""
    from PIL import ImageDraw, ImageOps

    columns, tile_height = min(columns, len(tiles)), side + 16
    sheet = Image.new("RGB", (columns * side, -(-len(tiles) // columns) * tile_height), _BACKGROUND_COLOUR)
    draw, font = ImageDraw.Draw(sheet), _load_font(11)
    for index, (caption, image) in enumerate(tiles):
        x, y = index % columns * side, index // columns * tile_height
        sheet.paste(ImageOps.pad(image, (side - 2, side - 2), color=_BACKGROUND_COLOUR), (x + 1, y + 1))
        while font.getlength(caption) > side - 6:  # a video's frames differ only at the end of their ids
            caption = f"…{caption[2:]}"
        draw.text((x + 3, y + side), caption, fill=_TEXT_COLOUR, font=font)
    return sheet


@functools.cache
def _load_font(size: int) -> Any:
    """The font file in matplotlib, which is not imported. A light install has only Pillow's ASCII font."""
    from PIL import ImageFont

    with suppress(ImportError):
        if (package := importlib.util.find_spec("matplotlib")) and package.origin:
            return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
    return ImageFont.load_default(size)
