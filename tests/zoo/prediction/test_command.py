"""`hand-bench predict` on images, and what it does to its output directory."""

import csv
import json
import re
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
from PIL import Image

import zoo
from hand_bench import get_schema, read_mask, write_mask
from hand_bench.inference.anatomy import Finger
from hand_bench.inference.results import Result
from hand_bench.io.files import lock_directory
from zoo.prediction import batch, defaults, outputs


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


@pytest.fixture
def image_path(tmp_path, picture):
    Image.fromarray(picture).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.fixture
def hand_images(tmp_path, monkeypatch, hand_reader, draw_hand):
    """Images of two hands, one and none. The command's model reads their colors."""
    monkeypatch.setattr(
        "zoo.prediction.parser.make_command_parser",
        lambda *_, **options: zoo.HandParser(hand_reader, **options),
    )
    (directory := tmp_path / "in").mkdir()
    for name, count in (("=two", 2), ("one", 1), ("zero", 0)):
        mask = np.zeros((160, 320), np.uint8)
        for index in range(count):
            draw_hand(mask, (70 + 160 * index, 100), raised=("index", "thumb"))
        Image.fromarray(hand_reader.schema.palette[mask]).save(directory / f"{name}.png")
    monkeypatch.chdir(directory)
    return directory


def test_directory_with_unreadable_file_and_colliding_stems(cli, model, tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "out"
    photos.mkdir()
    for name, size in (("a.jpg", (40, 30)), ("a.png", (50, 20)), ("B.JPG", (33, 33))):
        Image.new("L", size, 90).save(photos / name)
    for name in ("broken.jpg", "._a.jpg", "raw.CR2", "notes.txt"):
        (photos / name).write_bytes(b"no")
    arguments = ["predict", photos, photos / "B.JPG", "--out", out, "--model", model]
    status, text, err = cli(*arguments)
    assert status == 1
    assert "3 of 5 inputs" in text
    assert "broken.jpg" in err and "raw.CR2" in err
    assert {path.stem: read_mask(path).shape for path in (out / "masks").iterdir()} == {
        "photos_a_jpg": (30, 40),
        "photos_a_png": (20, 50),
        "B": (33, 33),
    }
    assert "--overwrite" in cli(*arguments)[2]


def test_failure_after_the_mask_is_written_leaves_nothing(cli, model, image_path, tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "append_legend", lambda *_: {}["odd tag"])
    status, _, err = cli("predict", image_path, "--out", tmp_path / "out", "--model", model, "--hands")
    assert status == 1
    assert "a.png" in err and "odd tag" in err
    assert not list((tmp_path / "out").iterdir())


def test_locked_output_directory_is_rejected(cli, model, image_path, tmp_path):
    with lock_directory(tmp_path / "out"):
        status, _, err = cli(
            "predict", image_path, "--out", tmp_path / "out", "--model", model, "--overwrite"
        )
    assert status == 1
    assert "Another process" in err


@pytest.mark.parametrize("option", ["--masks", "--blur"])
@pytest.mark.parametrize("name", ["a.png", "clip.mp4"])
def test_ground_truth_is_never_replaced_or_removed(cli, model, tmp_path, make_video, name, option):
    data, ground_truth = tmp_path / "data", np.eye(20, dtype=np.uint8)
    for frame in ("images/a.png", "masks/a.png", "images/clip/000000.png", "masks/clip/000000.png"):
        write_mask(data / frame, ground_truth)
    source = make_video(tmp_path / name) if name == "clip.mp4" else data / "images" / name
    status, _, err = cli("predict", source, "--out", data, "--model", model, option, "--overwrite")
    assert status == 1
    assert "ground truth" in err
    assert [read_mask(path).tolist() for path in data.glob("masks/**/*.png")] == [ground_truth.tolist()] * 2


def test_input_in_the_output_directory_is_never_replaced(cli, model, tmp_path):
    write_mask(source := tmp_path / "masks/a.png", np.eye(20, dtype=np.uint8))
    status, _, err = cli("predict", source, "--out", tmp_path, "--model", model, "--overwrite")
    assert status == 1
    assert "the input" in err
    assert np.array_equal(read_mask(source), np.eye(20))


def test_overwrite_removes_stale_outputs_and_blur_writes_masks_on_request(
    cli, model, image_path, tmp_path, make_video
):
    out, clip = tmp_path / "out", make_video(tmp_path / "b.mp4", [0])
    arguments = ["predict", image_path, clip, "--out", out, "--model", model, "--blur", "--overwrite"]
    assert cli(*arguments, "--hands", "--masks")[0] == 0
    assert list_files(out / "masks") == ["a.png", "b/000000.png"]
    (out / "hands/other.json").touch()
    assert cli(*arguments)[0] == 0
    assert list_files(out) == ["hands/other.json", "overlays/a.jpg", "overlays/b.mp4", "schema.json"]


def test_output_directory_records_one_schema(cli, model, image_path, tmp_path):
    out, other = tmp_path / "out", tmp_path / "b.png"
    other.write_bytes(image_path.read_bytes())
    options = ["--out", out, "--model", model, "--overwrite"]
    assert cli("predict", image_path, *options)[0] == 0
    assert get_schema(out / "schema.json").name == "finger"
    status, _, err = cli("predict", other, *options, "--schema", "hand")
    assert status == 1
    assert "schema 'finger', not 'hand'" in err
    assert cli("predict", image_path, other, *options, "--schema", "hand")[0] == 0
    assert get_schema(out / "schema.json").name == "hand"
    assert np.array_equal(
        read_mask(out / "masks/a.png"), zoo.HandParser(model, schema="hand")(image_path).mask
    )


def test_default_models_give_finger_ids_and_blur_uses_the_image_model(
    cli, model, image_path, tmp_path, monkeypatch, make_video
):
    zoo.save(zoo.get("fast-scnn", schema="parts"), tmp_path / "parts")
    monkeypatch.setattr(defaults, "IMAGE_MODEL", str(tmp_path / "parts"))
    monkeypatch.setattr(defaults, "VIDEO_MODEL", str(model))
    clip, out = make_video(tmp_path / "b.mp4"), tmp_path / "out"
    assert cli("predict", image_path, clip, "--out", out, "--video-masks", "--hands")[0] == 0
    expected = zoo.HandParser(tmp_path / "parts", schema="finger")(image_path)
    assert np.array_equal(read_mask(out / "masks/a.png"), expected.mask)
    assert np.array_equal(read_mask(out / "masks/b/000000.png"), next(zoo.HandParser(model).track(clip)).mask)
    assert json.loads((out / "hands/a.json").read_text()) == {
        "format": 1,
        "source": "a.png",
        "schema": "finger",
        "width": 64,
        "height": 48,
        "hands": [hand.to_json() for hand in expected.hands],
    }
    monkeypatch.setattr(defaults, "VIDEO_MODEL", "no-such-model")
    assert cli("predict", clip, "--out", tmp_path / "hidden", "--blur")[0] == 0


def test_blur_counts_hands_and_names_inputs_without_any(cli, hand_images, tmp_path):
    status, out, err = cli("predict", ".", "--out", tmp_path / "out", "--blur")
    assert status == 0
    assert "Hid 3 hands." in out
    assert err.count("Found no hand") == 1 and "zero.png" in err


def test_schema_without_hand_classes_gives_masks_but_rejects_blur(cli, image_path, tmp_path):
    zoo.save(
        zoo.get("fast-scnn", schema={"name": "tools", "names": ["fondo", "lima", "sierra"]}), tmp_path / "run"
    )
    arguments = ["predict", image_path, "--model", tmp_path / "run", "--out"]
    assert cli(*arguments, tmp_path / "out")[::2] == (0, "")
    status, _, err = cli(*arguments, tmp_path / "hidden", "--blur")
    assert status == 1
    assert "hand_classes" in err


def test_max_hands_limits_the_hands_file(cli, hand_images, tmp_path):
    assert cli("predict", "=two.png", "--out", tmp_path / "out", "--hands", "--max-hands", 1)[0] == 0
    assert len(json.loads((tmp_path / "out/hands/=two.json").read_text())["hands"]) == 1


def test_parquet_table_equals_to_pandas(cli, hand_images, hand_reader, tmp_path, monkeypatch):
    monkeypatch.setattr("zoo.prediction.table._BATCH_ROW_COUNT", 1)
    assert cli("predict", "=two.png", "--table", tmp_path / "hands.parquet")[0] == 0
    table = pandas.read_parquet(tmp_path / "hands.parquet")
    assert table.pop("source").tolist() == ["=two.png"] * 2
    pandas.testing.assert_frame_equal(table, zoo.to_pandas(zoo.HandParser(hand_reader)("=two.png")))
    assert table.side.tolist() == ["right"] * 2
    assert table.index_raised.all() and table.index_flexion.isna().all()


def test_to_pandas_puts_each_joint_in_its_columns():
    joints, finger = np.arange(63, dtype=np.float32).reshape(21, 3), Finger((24, 25), (15, 16), 1, True, 12.5)
    fields = {"id": 7, "side": "left", "score": 0.5, "box": (1, 2, 3, 4), "facing": -1}
    hand = SimpleNamespace(**fields, fingers={"index": finger}, joints=joints, visibility=np.arange(21) / 32)
    frames = [
        Result(hands, get_schema("finger"), None, None, seconds)
        for hands, seconds in (([], 0), ([hand], 0.25))
    ]
    ((_, row),) = zoo.to_pandas(iter(frames)).iterrows()
    assert row[:10].tolist() == [1, 0.25, 7, "left", 0.5, 1, 2, 3, 4, -1]
    assert row.filter(like="index_tip").tolist() == [24, 25, 26, 0.25]
    assert (row.pinky_tip_z, row.index_flexion, row.index_raised) == (62, 12.5, True)


def test_csv_table_escapes_formulas_and_omits_failed_inputs(cli, hand_images, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "write_image", lambda _, name, *__: 1 / (name != "one.png"))
    assert cli("predict", ".", "--table", tmp_path / "hands.csv")[0] == 1
    with (tmp_path / "hands.csv").open() as file:
        assert [row["source"] for row in csv.DictReader(file)] == ["'=two.png"] * 2


def test_table_alone_encodes_no_video_and_has_columns_without_hands(
    cli, hand_images, tmp_path, make_video, monkeypatch
):
    monkeypatch.delattr(outputs, "open_video_writer")
    monkeypatch.delattr(outputs, "tint_pixels")
    assert cli("predict", make_video(tmp_path / "a.mp4"), "--table", tmp_path / "a.csv")[0] == 0
    assert list(pandas.read_csv(tmp_path / "a.csv")) == ["source", *zoo.to_pandas([])]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "out.png"], "takes a directory"),
        (["--table", "hands.xlsx"], ".csv or .parquet"),
        (["--table", "hands.csv", "--hands"], "Give --out"),
        (["--table", "hands.csv", "--blur"], "Give --out"),
        (["--out", "out", "--blur", "--max-hands", 1], "every hand"),
        (["--out", "out", "--schema", "parts"], "parts"),
    ],
)
def test_invalid_options_write_nothing(cli, model, image_path, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, _, err = cli("predict", image_path, "--model", model, *arguments)
    assert status == 1
    assert message in err
    assert list(tmp_path.iterdir()) == [image_path]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "hand_count"), [("people6.jpg", 6), ("digits30.jpg", 30), ("six.mp4", 6)])
def test_blur_hides_every_hand_in_a_crowd(cli, samples, tmp_path, name, hand_count):
    _, out, _ = cli("predict", samples / "data/faults/crowds" / name, "--out", tmp_path, "--blur")
    assert int(re.search(r"Hid (\d+) hands", out)[1]) >= hand_count
