import sys

import numpy as np
import pytest
from PIL import Image

from hand_bench import Schema, get_schema
from hand_bench.io.drawing import append_legend, draw_contact_sheet, draw_overlay

TILE = Image.new("RGB", (200, 200))
VIDEO = "VID_20240131_093000/VID_20240131_093000"


@pytest.mark.parametrize("captions", [(f"{VIDEO}_000030", f"{VIDEO}_000060"), ("día", "dúa"), ("дом", "сад")])
def test_distinct_captions_render_differently(captions):
    first, second = (draw_contact_sheet([(caption, TILE)]) for caption in captions)
    assert first.tobytes() != second.tobytes()


def test_legend_renders_non_ascii_letters():
    first, second = (append_legend(TILE, Schema("own", ["background", name])) for name in ("левая", "рукав"))
    assert first.tobytes() != second.tobytes()


def test_legend_renders_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    image = Image.new("RGB", (600, 600))  # a font size that no other test has cached
    first, second = (append_legend(image, Schema("own", ["background", name])) for name in ("left", "right"))
    assert first.tobytes() != second.tobytes()


def test_overlay_matches_alpha_blend():
    rng, schema = np.random.default_rng(0), get_schema("finger")
    pixels, mask = rng.integers(0, 256, (20, 30, 3), np.uint8), np.zeros((20, 30), np.uint8)
    assert np.array_equal(draw_overlay(Image.fromarray(pixels), mask, schema), pixels)
    mask[4:15, 7:20] = rng.integers(0, len(schema), (11, 13))
    alpha = np.select([mask == 0, mask == 1], [0, 100], 170)[..., None] / 255
    expected = pixels * (1 - alpha) + schema.palette[mask] * alpha
    assert np.allclose(draw_overlay(Image.fromarray(pixels), mask, schema), expected, atol=1)
