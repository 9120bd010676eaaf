"""Writing one input's masks, overlays and hands file."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from hand_bench.inference.results import Result, draw_hands
from hand_bench.io.drawing import append_legend, tint_pixels
from hand_bench.io.masks import encode_mask
from zoo.prediction.blur import hide_hands
from zoo.prediction.files import Outputs
from zoo.prediction.preview import Preview
from zoo.prediction.video_io import open_video_writer

HANDS_FORMAT = 1
"""Keys are only ever added to this format, so one reader serves the files of every release."""


class Style(NamedTuple):
    """How overlays are drawn, and where they are shown."""

    blur: bool = False
    labels: bool = False
    """Whether to draw each hand's box, side and id."""
    preview: Preview | None = None


def write_image(result: Result, source_name: str, outputs: Outputs, style: Style) -> None:
    """Write and show the outputs of an image."""
    if outputs.mask:
        outputs.mask.write_bytes(encode_mask(result.mask))
    if outputs.hands:
        outputs.hands.write_text(
            json.dumps(_describe_source(source_name, result) | _describe_frame(result)) + "\n"
        )
    if not (outputs.overlay or style.preview):
        return
    if style.blur:
        overlay = Image.fromarray(next(hide_hands([result]))[1])
    else:
        pixels = result.pixels.copy()
        _draw_result(pixels, result, style)
        class_ids = np.flatnonzero(np.bincount(result.mask.ravel())).tolist()
        overlay = append_legend(Image.fromarray(pixels), result.schema, class_ids)
    if outputs.overlay:
        overlay.save(outputs.overlay, quality=90)
    if style.preview:
        style.preview.show_image(overlay, source_name)


def write_video(results: Iterable[Result], source_name: str, outputs: Outputs, style: Style) -> int:
    """Write and show the outputs of a stream in constant memory, and return its frame count."""
    frames: Iterable[tuple[Result, Any]] = ((result, None) for result in results)
    if outputs.overlay or style.preview:
        frames = hide_hands(results) if style.blur else _draw_frames(results, style)
    frame_count = 0
    with ExitStack() as stack:
        video = outputs.overlay and stack.enter_context(open_video_writer(outputs.overlay))
        hands = outputs.hands and stack.enter_context(outputs.hands.open("w", newline="\n"))
        if outputs.mask:
            outputs.mask.mkdir()
        for result, overlay in frames:
            if video:
                video.write_frame(overlay, result.seconds or 0)
            if outputs.mask:
                (outputs.mask / f"{frame_count:06}.png").write_bytes(encode_mask(result.mask))
            if hands:
                opening = json.dumps(_describe_source(source_name, result))[:-1] + ', "frames": [\n'
                fields = {"frame": frame_count, "seconds": round(result.seconds or 0, 4)}
                hands.write(
                    (",\n" if frame_count else opening) + json.dumps(fields | _describe_frame(result))
                )
            if style.preview:
                style.preview.show_frame(Image.fromarray(overlay))
            frame_count += 1
        if hands:
            hands.write("\n]}\n")
    return frame_count


def _describe_source(source_name: str, result: Result) -> dict[str, Any]:
    return {"format": HANDS_FORMAT, "source": source_name, "schema": result.schema.name}


def _describe_frame(result: Result) -> dict[str, Any]:
    height, width = result.mask.shape
    return {"width": width, "height": height, "hands": [hand.to_json() for hand in result.hands]}


def _draw_frames(results: Iterable[Result], style: Style) -> Iterator[tuple[Result, np.ndarray]]:
    """Draw each frame into one reused array, whose legend is rendered only when the size changes."""
    size = None
    for result in results:
        if size != result.mask.shape:
            size, canvas = result.mask.shape, np.array(append_legend(result.image, result.schema))
        view = canvas[: size[0], : size[1]]
        view[:] = result.pixels
        _draw_result(view, result, style)
        yield result, canvas


def _draw_result(pixels: np.ndarray, result: Result, style: Style) -> None:
    tint_pixels(pixels, result.mask, result.schema)
    if result.schema.hand_ids:
        draw_hands(pixels, result.hands, labels=style.labels)
