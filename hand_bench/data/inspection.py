"""Inspecting a split: a contact sheet of its frames, and the pixel count of each class."""

from typing import NamedTuple

import datasets
import numpy as np
from PIL import Image

from hand_bench.data.splits import SplitInfo, iterate_samples
from hand_bench.io.drawing import append_legend, draw_contact_sheet, draw_overlay, draw_points
from hand_bench.runtime.terminal import track_progress
from hand_bench.runtime.threads import thread_map
from hand_bench.schemas import IGNORE, Schema


def draw_preview_sheet(dataset: datasets.Dataset, info: SplitInfo, count: int) -> Image.Image:
    """Draw `count` frames, spread over the split."""
    draw, tiles = _draw_labelled_points if info.at_points else draw_overlay, []
    selected = dataset.select([i * len(dataset) // count for i in range(count)], keep_in_memory=True)
    for sample in iterate_samples(selected):
        image = draw(sample.image(), sample.mask(), info.schema)
        image.thumbnail((480, 480))
        tiles.append((sample.id, image))
    return append_legend(draw_contact_sheet(tiles), info.schema)


def _draw_labelled_points(image: Image.Image, mask: np.ndarray, schema: Schema) -> Image.Image:
    labelled = mask != IGNORE
    if labelled.sum() > 100:  # regions, which dots would enlarge
        return draw_overlay(image, mask, schema)
    return draw_points(image, np.argwhere(labelled)[:, ::-1], schema.palette[mask[labelled]])


class ClassStatistics(NamedTuple):
    id: int
    name: str
    frames: int
    pixels: int
    share: float
    """Of all the split's pixels, or of its points if it is labelled at points."""


def compute_class_statistics(dataset: datasets.Dataset, info: SplitInfo) -> list[ClassStatistics]:
    """Return a row for each class, and one for ignored pixels if there are any."""
    pixels, frames = np.zeros((2, 256), np.int64)
    histograms = thread_map(
        lambda sample: np.bincount(sample.mask().ravel(), minlength=256), iterate_samples(dataset)
    )
    for histogram in track_progress(histograms, "Counting", len(dataset)):
        pixels += histogram
        frames += histogram > 0
    if info.at_points:
        pixels[IGNORE] = 0
    names = dict(enumerate(info.schema.names)) | ({IGNORE: "(ignored)"} if pixels[IGNORE] else {})
    total = max(int(pixels.sum()), 1)
    return [
        ClassStatistics(i, name, int(frames[i]), int(pixels[i]), int(pixels[i]) / total)
        for i, name in names.items()
    ]
