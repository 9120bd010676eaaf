from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from hand_bench import HandBenchError, get_schema, read_mask
from hand_bench.io.masks import resize_mask
from hand_bench.render import render_crop, render_scene
from hand_bench.render.body import get_body, get_shape_indices
from hand_bench.render.scene import PADDING

PARTS = get_schema("parts")


@pytest.fixture(scope="module")
def scenes():
    return [render_scene(seed, (128, 128)) for seed in range(100)]


@pytest.fixture(scope="module")
def crops():
    return [render_crop(seed, 64) for seed in range(100)]


def test_frame_is_independent_of_thread_and_order(scenes):
    seeds = [5, 3, 4, 0, 3, 1]
    with ThreadPoolExecutor(3) as pool:
        again = list(pool.map(lambda seed: render_scene(seed, (128, 128)), np.array(seeds)))
    for seed, frame in zip(seeds, again, strict=True):
        assert np.array_equal(frame.image, scenes[seed].image)
        assert np.array_equal(frame.mask, scenes[seed].mask)
        assert np.array_equal(frame.keypoints, scenes[seed].keypoints)
        assert frame.attributes == scenes[seed].attributes


@pytest.mark.parametrize("size", [(16, 16), (45, 81), (700, 30)])
def test_any_size(size):
    frame = render_scene(1, size)
    assert (frame.image.shape, frame.mask.shape, frame.keypoints.shape) == ((*size, 3), size, (2, 21, 3))
    assert frame.image.dtype == frame.mask.dtype == np.uint8


@pytest.mark.parametrize("seed", range(4))
def test_resolution_does_not_change_the_scene(seed):
    small, large = render_scene(seed, (72, 96)), render_scene(seed, (216, 288))
    assert (resize_mask(large.mask, (72, 96)) == small.mask).mean() > 0.995
    np.testing.assert_allclose(large.keypoints[..., :2], 3 * small.keypoints[..., :2], rtol=1e-4, atol=1e-3)
    thumbnails = [cv2.resize(f.image, (12, 9), interpolation=cv2.INTER_AREA) for f in (small, large)]
    assert cv2.absdiff(*thumbnails).mean() < 4


def test_splits_share_no_frames_and_test_shares_no_bodies():
    masks = [render_scene(0, (48, 48), split=split).mask.tobytes() for split in ("train", "val", "test")]
    assert len(set(masks)) == 3
    assert not set(get_shape_indices("test")) & {*get_shape_indices("train"), *get_shape_indices("val")}
    assert max(get_shape_indices("test")) == len(get_body().shapes) - 1


@pytest.mark.parametrize("kind", ["scenes", "crops"])
def test_fingertips_lie_on_their_labels(kind, request):
    """Whether or not they are marked visible. The misses are tips hidden behind something."""
    hits = []
    for frame in request.getfixturevalue(kind):
        for side, name in enumerate(("left", "right")):
            for tip, finger in zip(
                (4, 8, 12, 16, 20), ("thumb", "index", "middle", "ring", "pinky"), strict=True
            ):
                x, y, visible = frame.keypoints[side, tip]
                if min(x, y) >= 0 and max(x, y) < len(frame.mask):
                    label = PARTS.names[frame.mask[int(y), int(x)]]
                    hits.append(label == f"{name}_{finger}_tip")
                    assert not visible or label.startswith(f"{name}_{finger}")
                else:
                    assert not visible
    assert len(hits) > 300
    assert np.mean(hits) > 0.5


def test_left_hand_is_on_image_right_in_frontal_view(scenes):
    wrists = np.array([f.keypoints[:, 0, 0] for f in scenes if f.attributes["view"] == "webcam"])
    assert (wrists[:, 0] > wrists[:, 1]).mean() > 0.85


def test_scenes_are_varied(scenes):
    assert set(np.concatenate([np.unique(frame.mask) for frame in scenes])) == set(range(34))
    assert {frame.attributes["skin_tone"] for frame in scenes} == {"light", "medium", "dark"}
    assert {frame.attributes["view"] for frame in scenes} >= {"webcam", "around", "first-person", "close-up"}
    assert {1, 2} <= {sum(map(bool, frame.attributes["gestures"])) for frame in scenes}


def test_most_crops_centre_on_a_hand_and_some_on_none(crops):
    on_hand = np.mean([(crop.mask[16:48, 16:48] > 1).mean() > 0.1 for crop in crops])
    assert 0.8 < on_hand < 0.98


def test_crops_are_grey_and_unlabelled_past_the_edge(crops):
    padded = [(crop, rows) for crop in crops if (rows := (crop.image == PADDING).all((1, 2))).any()]
    assert len(padded) > 5
    assert not any(crop.mask[rows].any() for crop, rows in padded)


def test_part_fractions_match_rhd(samples, scenes):
    def compute_fractions(masks):
        counts = sum(np.bincount(PARTS.merge(mask, "finger").ravel(), minlength=14) for mask in masks)
        return (counts[2:8] + counts[8:]) / counts[2:].sum()

    files = sorted((samples / "data/rhd/RHD_published_v2/training/mask").glob("*.png"))
    np.testing.assert_allclose(
        compute_fractions(f.mask for f in scenes), compute_fractions(map(read_mask, files)), atol=0.05
    )


def test_invalid_arguments_raise():
    with pytest.raises(HandBenchError, match="Did you mean 'train'"):
        render_scene(0, split="trian")
    with pytest.raises(HandBenchError, match="16 to 2048"):
        render_scene(0, (320, 50_000))
    with pytest.raises(HandBenchError, match="16 to 2048"):
        render_crop(0, 0)
