import math

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hand_bench import get_schema
from hand_bench.backends.wrappers import merge_logits
from hand_bench.inference.crop import PADDING
from hand_bench.inference.logits import LogitLayer, blend_layers, merge_classes, resize_argmax
from hand_bench.inference.rois import ROI, crop_roi, find_rois, get_slices, split_into_tiles
from hand_bench.inference.sizes import compute_working_size, limit_size


def make_sizes(maximum):
    return st.tuples(st.integers(1, maximum), st.integers(1, maximum))


def resize(logits, size):
    return F.interpolate(torch.tensor(logits)[None], size, mode="bilinear")[0].numpy()


@given(make_sizes(14), make_sizes(90), st.integers(0, 99))
def test_resize_argmax_equals_the_argmax_of_resized_logits(coarse, size, seed):
    logits = np.random.default_rng(seed).standard_normal((14, *coarse), np.float32)
    logits[3, :5, :6] += 9
    resized = resize(logits, size)
    assert np.allclose(
        np.take_along_axis(resized, resize_argmax(logits, size)[None], 0)[0], resized.max(0), atol=1e-4
    )


def test_blend_is_the_weighted_mean_inside_a_crop_and_unchanged_outside():
    first, second = np.random.default_rng(0).standard_normal((2, 3, 10, 10), np.float32)
    layers = [LogitLayer(first, (0, 0, 80, 60)), LogitLayer(second, (20, 10, 60, 50), 2, 0.15)]
    blended, expected = blend_layers(layers, (0, 0, 80, 60), (60, 80), (60, 80)), resize(first, (60, 80))
    expected[:, 10:50, 20:60] = (expected[:, 10:50, 20:60] + 2 * resize(second, (40, 40))) / 3
    for region in (np.s_[:, 16:44, 26:54], np.s_[:, :10], np.s_[:, :, 60:]):
        assert np.allclose(blended[region], expected[region], atol=1e-4)


def test_merging_sums_probabilities_in_both_backends():
    parts, finger = get_schema("parts"), get_schema("finger")
    logits = np.full((len(parts), 1, 1), -20, np.float32)
    logits[0] = math.log(0.4)
    logits[[parts.names.index(f"left_index_{segment}") for segment in ("tip", "middle", "base")]] = math.log(
        0.2
    )
    merged = merge_classes(logits, parts.merge_table(finger), len(finger))
    assert np.exp(merged[finger.names.index("left_index")]) == pytest.approx(0.6)
    assert np.allclose(merge_logits(torch.tensor(logits)[None], parts, finger)[0], merged, atol=1e-4)


def test_each_region_gets_an_roi_except_specks():
    is_hand = np.zeros((100, 200), bool)
    is_hand[10:30, 20:30] = is_hand[50:90, 120:160] = is_hand[95, 5] = True
    assert find_rois(is_hand, (1000, 2000)) == [ROI(1400, 700, 640), ROI(250, 200, 320)]


def test_piece_inside_an_roi_gets_none_and_the_count_has_no_limit():
    is_hand = np.zeros((200, 200), bool)
    is_hand[20:80, 20:40] = is_hand[40:50, 50:60] = True
    assert len(find_rois(is_hand, (200, 200))) == 1
    is_hand[150:160] = np.arange(200) % 30 < 10
    assert len(find_rois(is_hand, (200, 200))) == 8


def test_crop_is_padded_outside_the_image():
    image = np.full((40, 40, 3), (255, 0, 0), np.uint8)
    crop = crop_roi(image, ROI(0, 40, 40), 8)
    assert (crop[:4, 4:] == (255, 0, 0)).all()
    assert (crop[4:] == PADDING).all()
    assert (crop[:, :4] == PADDING).all()
    assert (crop_roi(image, ROI(55, 5, 10), 8) == PADDING).all()


@pytest.mark.parametrize("size", [32, 64, 128, 192, 800])
@pytest.mark.parametrize("turns", range(4))
def test_crop_matches_pillow_at_any_scale_and_rotation(size, turns):
    noise = np.random.default_rng(0).integers(0, 256, (1000 * 6 // size, 1000 * 6 // size, 3), np.uint8)
    image = cv2.resize(noise, (1000, 1000), interpolation=cv2.INTER_CUBIC)
    expected = Image.fromarray(image).resize(
        (64, 64), Image.Resampling.BILINEAR, (100, 50, 100 + size, 50 + size)
    )
    crop = crop_roi(image, ROI(100 + size / 2, 50 + size / 2, size, turns * math.pi / 2), 64)
    assert np.abs(crop.astype(int) - np.rot90(expected, turns)).mean() < 1


@pytest.mark.parametrize(
    ("size", "count"), [((480, 640), 0), ((768, 1152), 4), ((3000, 4000), 16), ((1, 10**7), 16)]
)
def test_tiles_cover_a_large_image(size, count):
    tiles, covered = split_into_tiles(size, (320, 320)), np.zeros(size, bool)
    for tile in tiles:
        covered[get_slices(tile)] = True
    assert (len(tiles), covered.all()) == (count, count > 0)


def test_working_size_keeps_area_and_proportions():
    assert compute_working_size((3000, 4000), 224) == limit_size((3000, 4000), 224) == (192, 256)
    assert compute_working_size((1, 100_000), 256) == limit_size((1, 100_000), 640) == (32, 4096)
    assert limit_size((31, 47), 224) == (31, 47)
