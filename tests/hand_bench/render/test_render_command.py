import json

import numpy as np
import pytest

import hand_bench
from hand_bench.render import render_crop, render_scene


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_output_loads_as_directory_dataset(cli, tmp_path):
    status, out, _ = cli("render", "--count", 3, "--out", tmp_path, "--size", "48x64", "--seed", 7)
    assert (status, out) == (0, f"Wrote 3 scenes with finger masks to {tmp_path}\n")
    dataset = hand_bench.load("folder", split="all", root=tmp_path)
    assert sorted(dataset["id"]) == ["scene-00007", "scene-00008", "scene-00009"]
    sample = dataset[list(dataset["id"]).index("scene-00008")]
    frame = render_scene(8, (48, 64), split="train", version=2)
    assert np.array_equal(sample["mask"], hand_bench.get_schema("parts").merge(frame.mask, "finger"))
    assert np.abs(np.asarray(sample["image"], float) - frame.image).mean() < 8
    record = json.loads((tmp_path / "frames.json").read_text())["frames"][1]
    assert record.items() >= frame.attributes.items()
    np.testing.assert_allclose(record["keypoints"], frame.keypoints, atol=0.06)


def test_overwrite_leaves_no_frame_of_the_earlier_set(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    cli("render", "--count", 3, "--out", tmp_path, "--size", 32)
    again = ("render", "--count", 1, "--out", tmp_path, "--crops", "--schema", "parts")
    status, _, err = cli(*again)
    assert status and "--overwrite" in err
    assert len(names(tmp_path)) == 9
    assert cli(*again, "--overwrite")[0] == 0
    assert names(tmp_path) == [
        "frames.json",
        "images/crop-00000.jpg",
        "masks/crop-00000.png",
        "notes.txt",
        "schema.json",
    ]
    assert np.array_equal(
        hand_bench.read_mask(tmp_path / "masks/crop-00000.png"), render_crop(0, version=2).mask
    )


def test_other_data_is_never_mixed_in_or_replaced(cli, tmp_path):
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/mine.png").write_bytes(b"work")
    status, _, err = cli("render", "--count", 1, "--out", tmp_path, "--overwrite")
    assert status and "mine.png is not a rendered frame" in err
    assert names(tmp_path) == ["masks/mine.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--size", "big"], "not a size"),
        (["--size", "9000"], "16 to 2048"),
        (["--crops", "--size", "64x96"], "Crops are square"),
        (["--schema", "fingers"], "Did you mean 'finger'"),
        (["--backgrounds", "nowhere"], "not a directory"),
        (["--seed", "-1"], "--seed"),
    ],
)
def test_invalid_arguments_write_nothing(cli, tmp_path, arguments, message):
    status, _, err = cli("render", "--count", 1, "--out", tmp_path / "out", *arguments)
    assert status and message in err
    assert not list(tmp_path.iterdir())
