"""Shapes to a mask, each covering the pixels that it covers in the export of labelme 7.9."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from hand_bench.data.labelme.document import Shape
from hand_bench.data.labelme.labels import LabelMatcher, Layer
from hand_bench.io.images import open_image

LINE_WIDTH = 10
POINT_RADIUS = 5

Box = tuple[float, float, float, float]


def draw_shapes(
    shapes: Sequence[Shape], size: tuple[int, int], matcher: LabelMatcher, name: object = None
) -> np.ndarray:
    """The ids at (height, width). Later shapes win, unless `Layer` keeps them underneath."""
    height, width = size
    ids = np.full(size, matcher.background, np.uint8)
    layers = np.zeros(size, np.uint8)
    stencil = Image.new("L", (width, height))
    for shape in shapes:
        assignment = matcher.match(shape.label)
        assert assignment is not None, "callers check the labels first"
        x0, y0, x1, y1 = _draw_shape(stencil, shape, name)
        left, top = max(int(x0) - LINE_WIDTH, 0), max(int(y0) - LINE_WIDTH, 0)
        right, bottom = min(int(x1) + LINE_WIDTH, width), min(int(y1) + LINE_WIDTH, height)
        if left >= right or top >= bottom:
            continue
        region = np.s_[top:bottom, left:right]
        covered = np.asarray(stencil.crop((left, top, right, bottom))) > 0
        stencil.paste(0, (left, top, right, bottom))
        fill_layer(ids[region], layers[region], covered, *assignment)
    return ids


def fill_layer(ids: np.ndarray, layers: np.ndarray, covered: np.ndarray, value: int, layer: Layer) -> None:
    """Write `value` and `layer` at the `covered` pixels. A person or palm stays under higher layers."""
    if layer in (Layer.PERSON, Layer.PALM):
        covered = covered & (layers <= int(layer))
    np.copyto(ids, value, where=covered)
    np.copyto(layers, int(layer), where=covered)


def _draw_shape(stencil: Image.Image, shape: Shape, name: object) -> Box:
    """Draw one shape, and return a box that holds it to within a line's width."""
    draw = ImageDraw.Draw(stencil)
    xs, ys = zip(*shape.points, strict=True)
    box = min(xs), min(ys), max(xs), max(ys)
    match shape.shape_type:
        case "circle" | "point":
            (x, y), (rim_x, rim_y) = shape.points[0], shape.points[-1]
            radius = POINT_RADIUS if len(xs) == 1 else math.sqrt((x - rim_x) ** 2 + (y - rim_y) ** 2)
            box = x - radius, y - radius, x + radius, y + radius
            if radius <= max(stencil.size):
                draw.ellipse(box, fill=1, outline=1)
            else:  # pillow would trace the whole rim, also far outside the image
                columns = np.arange(stencil.width) - int(x)
                squared_half_widths = (radius + 0.5) ** 2 - (np.arange(stencil.height) - int(y))[:, None] ** 2
                stencil.paste(1, (0, 0), Image.fromarray(columns**2 <= squared_half_widths))
        case "rectangle":
            draw.rectangle(box, fill=1, outline=1)
        case "line" | "linestrip":
            draw.line(shape.points, fill=1, width=LINE_WIDTH, joint="curve")
        case "mask":
            with open_image(shape.mask or b"", f"The mask shape {shape.label!r} in {name}") as image:
                patch = Image.fromarray(np.atleast_3d(np.asarray(image))[..., :3].any(axis=2))
            left, top = round(box[0]), round(box[1])
            if all(value.is_integer() for value in box):  # only whole-number corners crop the mask
                patch = patch.crop(
                    (0, 0, min(patch.width, int(box[2]) - left + 1), min(patch.height, int(box[3]) - top + 1))
                )
            stencil.paste(1, (left, top), patch)
            box = left, top, left + patch.width, top + patch.height
        case _:
            draw.polygon(shape.points * (2 if len(xs) == 1 else 1), fill=1, outline=1)
    return box
