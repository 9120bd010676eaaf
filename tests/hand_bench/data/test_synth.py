import json
import subprocess
import sys

import numpy as np
import pytest

import hand_bench
import hand_bench.render
from hand_bench.data import rendered_frames
from hand_bench.data.builtin import synth
from hand_bench.data.rendered_frames import read_index, render_stored
from hand_bench.data.splits import SplitInfo, iterate_samples


@pytest.fixture
def rendered(monkeypatch):
    """Lists the frames that are rendered."""
    calls = []

    def spy(split, seed):
        calls.append((split, seed))
        return render_stored(split, seed)

    monkeypatch.setattr(rendered_frames, "render_stored", spy)
    return calls


def test_loading_needs_no_renderer_and_the_test_split_has_every_class():
    code = "import sys, hand_bench; hand_bench.load('synth-finger'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numba", "hand_bench.render"} & set(modules.split())

    test = hand_bench.load("synth-finger", split="test")
    assert len(test) == SplitInfo.of(test).size == 300
    assert test.column_names == ["id", "image", "mask", "keypoints", "skin_tone", "view", "hand_size"]
    assert test[0]["image"].size == test[0]["mask"].size == (320, 320)
    assert np.shape(test[0]["keypoints"]) == (2, 21, 3)
    assert set(test["hand_size"]) == {"none", "small", "medium", "large"}
    frames = sum(np.bincount(sample.mask().ravel(), minlength=14) > 0 for sample in iterate_samples(test))
    assert len(frames) == 14
    assert frames.min() >= 100


def test_frozen_files_are_complete_and_within_size_limit():
    names = [frame["id"] for frame in read_index(synth.FROZEN)]
    for kind in ("images", "masks"):
        assert sorted(path.stem for path in (synth.FROZEN / kind).iterdir()) == names
    assert sum(path.stat().st_size for path in synth.FROZEN.rglob("*.*")) <= 6_000_000


def test_frame_is_rendered_when_it_is_first_read_and_then_serves_all_schemas(rendered):
    finger, parsing = hand_bench.load("synth-finger"), hand_bench.load("synth-parsing", split="train")
    assert finger.num_rows == {"train": 10_000, "val": 300, "test": 300}
    assert (
        hand_bench.schema_of(finger) == hand_bench.schema_of("synth-finger") != hand_bench.schema_of(parsing)
    )
    assert not rendered
    frame, parts = render_stored("train", 9999), hand_bench.get_schema("parts")
    assert np.array_equal(finger["train"][-1]["mask"], parts.merge(frame.mask, "finger"))
    sample = next(iterate_samples(parsing.select([9999])))
    assert np.array_equal(sample.mask(), parts.merge(frame.mask, "parsing"))
    assert np.abs(np.asarray(sample.image(), float) - frame.image).mean() < 8
    assert rendered == [("train", 9999)]


@pytest.mark.parametrize(("split", "seed"), [("train", 0), ("train", 7654), ("val", 299)])
def test_shipped_columns_are_the_renderers(split, seed):
    row, frame = hand_bench.load("synth-finger", split)[seed], render_stored(split, seed)
    assert row["id"] == f"{split}-{seed:05}"
    assert np.allclose(row["keypoints"], frame.keypoints, atol=0.1, rtol=1e-4)
    assert all(row[name] == frame.attributes[name] for name in ("skin_tone", "view", "hand_size"))


def test_render_command_draws_and_records_the_renderers_version(cli, tmp_path):
    assert cli("render", "--count", 1, "--out", tmp_path, "--schema", "parts", "--version", 2)[0] == 0
    assert json.loads((tmp_path / "frames.json").read_text())["renderer_version"] == 2
    expected = hand_bench.render.render_scene(0, version=2).mask
    assert np.array_equal(hand_bench.read_mask(tmp_path / "masks/scene-00000.png"), expected)


def test_schema_that_the_frames_cannot_give_is_rejected_before_rendering(rendered):
    with pytest.raises(hand_bench.HandBenchError, match="does not merge"):
        hand_bench.load("synth-finger", split="train", schema={"name": "gloves", "names": ["none", "glove"]})
    assert not rendered
