import json

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hand_bench import HandBenchError
from hand_bench.data.registry import DatasetOptions
from zoo.training.sources.training_data import open_dataset, select_validation_indices


@pytest.fixture
def hold_out(make_dataset):
    """The ids that are validated on, and the data."""

    def split(masks):
        data = open_dataset(make_dataset(masks, "finger", "train"), "train", DatasetOptions()).split(0.1)
        return set(data.load_validation()["id"]), data

    return split


def test_a_frame_and_its_mirror_are_held_out_together(hold_out, blocks):
    masks = {
        f"{i}{suffix}": blocks(i)[:, ::step] for i in range(30) for suffix, step in (("", 1), ("_mirror", -1))
    }
    ids, data = hold_out(masks)
    assert len(ids) == 6
    assert ids == {f"{name.removesuffix('_mirror')}{suffix}" for name in ids for suffix in ("", "_mirror")}
    assert data.identity["frames"] == 54
    assert hold_out(dict(reversed(masks.items())))[0] == ids


def test_a_video_is_held_out_whole(hold_out, blocks):
    ids, data = hold_out({f"clip{i // 5}_{i:06}": blocks(i // 5) for i in range(50)})
    assert len(ids) == 5
    assert len({name.split("_")[0] for name in ids}) == 1
    assert data.identity["frames"] == 45


def test_duplicate_images_are_held_out_together(hold_out, blocks):
    ids, _ = hold_out({f"{copy}{i}": blocks(i) for i in range(10) for copy in "abc"})
    assert len(ids) == 3
    assert len({name[1:] for name in ids}) == 1


def test_one_video_is_not_split_and_its_score_is_not_called_validation(
    train, blocks, make_dataset, tmp_path, capsys
):
    frames = make_dataset({f"clip_{i:06}": blocks(0, classes=2) for i in range(6)}, "hand", "train")
    model = train(frames, tmp_path, validations=1)
    assert list(model.record.scores) == ["toy train"]
    assert json.loads((tmp_path / "run.json").read_text())["data"]["frames"] == 6
    assert "training mIoU" in capsys.readouterr().err


def test_resumed_run_keeps_its_hold_out_when_the_rule_changes(train, frames, stop_at, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("zoo.training.sources.training_data.select_validation_indices", lambda *_: [2, 5, 7])
        stop_at(2)
        with pytest.raises(KeyboardInterrupt):
            train(frames, tmp_path, validations=2)
    assert train(frames, tmp_path, validations=2).record.samples == 8
    assert json.loads((tmp_path / "run.json").read_text())["data"]["frames"] == 9


def test_own_splits_that_divide_a_scene_are_recorded(train, root, tmp_path, capsys):
    for kind in ("images", "masks"):
        (root / "val" / kind).mkdir(parents=True)
        pixels = np.array(Image.open(root / "train" / kind / "frame3.png"))
        pixels[:12, :12] = pixels[-12:, -12:]
        Image.fromarray(pixels).save(root / "val" / kind / "frame3b.png")
    model = train("folder", tmp_path / "run", root=root, schema="hand", validations=1)
    assert list(model.record.scores) == ["folder val (splits share scenes)"]
    assert json.loads((tmp_path / "run/run.json").read_text())["shared_scene_count"] > 0
    assert "training frames show a scene" in " ".join(capsys.readouterr().err.split())


def test_frames_without_hands_are_no_validation_split(hold_out, blocks):
    masks = {str(i): blocks(i) for i in range(10)}
    (name,), _ = hold_out(masks)
    _, data = hold_out(masks | {name: np.zeros((64, 64))})
    assert (data.validation_split, data.identity["frames"]) == ("train", 10)


@given(st.lists(st.integers(1, 40), min_size=2, max_size=12), st.floats(0.01, 0.5))
def test_whole_groups_are_held_out_and_some_remain(sizes, fraction):
    groups = [f"video{number}" for number, size in enumerate(sizes) for _ in range(size)]
    indices = set(select_validation_indices(range(len(groups)), groups, fraction))
    chosen = {groups[index] for index in indices}
    assert indices == {index for index, group in enumerate(groups) if group in chosen}
    assert 0 < len(indices) < len(groups)
    assert len(indices) <= max(2 * round(fraction * len(groups)), 2, min(sizes))


def test_external_dataset_masks_are_converted_to_ids():
    ids = np.eye(8, dtype=np.uint8)
    images = [Image.fromarray(255 * np.roll(ids, shift, 0)) for shift in range(3)]
    dataset = datasets.Dataset.from_dict({"id": list("abc"), "image": images, "mask": images}).select([2, 0])
    with pytest.raises(HandBenchError, match="--masks binary"):
        open_dataset(dataset, "train", DatasetOptions(schema="hand"))
    data = open_dataset(dataset, "train", DatasetOptions(schema="hand", masks="binary")).split(0.5)
    (row,) = data.load_validation()
    assert np.array_equal(row["mask"], np.roll(ids, "abc".index(row["id"]), 0))
