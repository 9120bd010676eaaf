from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hand_bench import HandBenchError, read_mask
from hand_bench.data.builtin.synth import FROZEN
from hand_bench.render import render_crop, render_scene, render_upright_crop
from hand_bench.render.random import Random
from hand_bench.render.scene_renderer import SceneRenderer
from hand_bench.render.streams import STREAMS

REFERENCE_SEED_COUNT = 40


def render_reference_frames(version):
    """A row for each seed: a scene and a crop, reduced to 6 x 6, with the mask as the fourth channel.

    version-1.png and version-2.png hold this function's output at 9e32dab, and version-3.png at its release.
    """

    def reduce_frame(frame):
        return np.dstack([Image.fromarray(frame.image).reduce(8), frame.mask[4::8, 4::8]])

    frames = [
        (render_scene(seed, (48, 48), version=version), render_crop(seed, 48, version=version))
        for seed in range(REFERENCE_SEED_COUNT)
    ]
    return np.vstack([np.hstack([reduce_frame(frame) for frame in row]) for row in frames])


@pytest.fixture(scope="module")
def scenes():
    return [render_scene(seed, (96, 96), version=2) for seed in range(200)]


def test_version_1_matches_frozen_test_split():
    for seed in range(0, 300, 25):
        frozen = read_mask(FROZEN / f"masks/test-{seed:05}.png", "parts", masks="ids")
        assert (render_scene(seed, split="test").mask == frozen).mean() > 0.9995


def test_version_2_has_small_hands_and_every_view(scenes):
    assert {frame.attributes["view"] for frame in scenes} == set(STREAMS[2].views)
    assert np.mean([frame.attributes["hand_size"] == "small" for frame in scenes]) > 0.2


def test_empty_frames_have_no_labels_and_no_visible_keypoints(scenes):
    empty = [frame for frame in scenes if frame.attributes["view"] in ("empty", "blank")]
    assert len(empty) > 4
    assert not any(frame.mask.any() or frame.keypoints[..., 2].any() for frame in empty)


def test_version_2_has_camera_roll_and_bystanders():
    renderers = [SceneRenderer(Random(str(seed)), STREAMS[2], "train", 1, None) for seed in range(80)]
    upside_down = [renderer.camera.rotation[1, 2] > 0.7 for renderer in renderers]
    assert 0 < np.mean(upside_down) < 0.2
    assert any(renderer.behind for renderer in renderers)


def test_visible_fingertips_are_on_their_finger_even_behind_other_people(scenes):
    seen = 0
    for frame in scenes:
        for side, finger in np.ndindex(2, 5):
            x, y, visible = frame.keypoints[side, 4 * finger + 4]
            if visible:
                seen += 1
                assert (frame.mask[int(y), int(x)] - 2 - 16 * side) // 3 == finger
    assert seen > 500


@pytest.mark.parametrize("version", STREAMS)
def test_released_version_matches_stored_frames(version):
    """Another processor may round a few pixels differently. A change to any RNG call alters whole frames."""
    expected = np.asarray(Image.open(Path(__file__).with_name(f"version-{version}.png")), float)
    errors = np.abs(render_reference_frames(version) - expected)
    assert errors[..., :3].reshape(REFERENCE_SEED_COUNT, -1).mean(1).max() < 1
    assert (errors[..., 3] > 0).mean() < 0.002


def test_unknown_version_raises():
    with pytest.raises(HandBenchError, match="versions 1 to 3"):
        render_scene(0, version=4)


def test_instances_and_joints_cover_bystanders(scenes):
    bystander_tip_count = 0
    for frame in scenes:
        assert np.array_equal(frame.instances > 0, frame.mask > 1)
        assert np.array_equal(frame.instances[frame.mask > 1] % 2 == 0, frame.mask[frame.mask > 1] > 17)
        for index, joints in enumerate(frame.joints):
            for x, y, _, is_visible in joints[4::4]:
                if is_visible:
                    assert frame.instances[int(y), int(x)] == index + 1
                    bystander_tip_count += index > 1
    assert bystander_tip_count > 10


def test_upright_crops_center_the_hand_with_knuckles_above_the_wrist():
    crops = [render_upright_crop(seed, 48) for seed in range(30)]
    hands = np.array([frame.joints[index, :, :2] for frame, index in crops if index is not None])
    x, y = (hands[:, 5::4].mean(1) - hands[:, 0]).T
    assert 18 < len(hands) < 30
    assert np.median(np.abs(np.arctan2(x, -y))) < 0.15
    assert np.median(np.abs((hands.min(1) + hands.max(1)) / 2 - 24)) < 1
