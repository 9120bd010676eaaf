import json
import subprocess
import sys

import datasets
import numpy as np
import pytest
from PIL import Image

from hand_bench import HandBenchError, Result, evaluate, get_schema, score, write_mask


@pytest.fixture
def masks(blocks):
    return {f"frame{i}": blocks(i) for i in range(4)}


@pytest.fixture
def directory(tmp_path, masks):
    for name, mask in masks.items():
        write_mask(tmp_path / f"{name}.png", mask)
    return tmp_path


def test_ground_truth_directory_is_not_suggested_as_predictions(tmp_path, masks, make_dataset):
    out = tmp_path / "out"
    (out / "masks").mkdir(parents=True)
    with pytest.raises(HandBenchError, match=r"Did you mean .*masks"):
        score(out, make_dataset(masks))
    (out / "images").mkdir()
    with pytest.raises(HandBenchError, match="laid out as a dataset") as raised:
        score(out, make_dataset(masks))
    assert "Did you mean" not in str(raised.value)


def test_unrelated_files_are_ignored(directory, masks, make_dataset):
    clean = score(directory, make_dataset(masks))
    for name in (".DS_Store", "._frame0.png", "Thumbs.db", "notes.txt"):
        (directory / name).write_bytes(b"litter")
    assert clean.miou == 1
    assert score(directory, make_dataset(masks)) == clean


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.unlink(), "lacks 1 of the 4 predictions.*frame1.png"),
        (
            lambda path: path.with_name("more.png").write_bytes(path.read_bytes()),
            "not in the test split.*more.png",
        ),
        (lambda path: write_mask(path, np.zeros((8, 9))), "frame1.png is 9x8"),
        (lambda path: path.write_bytes(path.read_bytes()[:-60]), "frame1.png cannot be read"),
        (lambda path: path.write_bytes(b""), "frame1.png is empty"),
        (lambda path: write_mask(path, np.full((64, 64), 33)), "frame1.png holds id 33.*'parts'"),
        (lambda path: write_mask(path, np.full((64, 64), 255)), "frame1.png holds id 255"),
    ],
)
def test_invalid_prediction_error_names_the_file(directory, masks, make_dataset, corrupt_file, message):
    corrupt_file(directory / "frame1.png")
    with pytest.raises(HandBenchError, match=message):
        score(directory, make_dataset(masks))


def test_finer_predictions_are_merged_and_coarser_ones_recognised(directory, masks, make_dataset):
    sides = {name: get_schema("finger").merge(mask, "sides") for name, mask in masks.items()}
    assert score(directory, make_dataset(sides, "sides"), prediction_schema="finger").miou == 1
    for name, mask in sides.items():
        write_mask(directory / f"{name}.png", mask)
    with pytest.raises(HandBenchError, match="look like schema 'sides'"):
        score(directory, make_dataset(masks))


def test_foreground_saved_as_255_raises(tmp_path, make_dataset):
    write_mask(tmp_path / "a.png", np.array([[0, 1]]))
    with pytest.raises(HandBenchError, match="No foreground was seen"):
        score(tmp_path, make_dataset({"a": [[0, 255]]}, "hand"))


def test_ambiguous_encoding_requires_prediction_masks(tmp_path, make_dataset):
    masks = {"both": [[0, 1, 2, 0]], "left": [[0, 1, 1, 0]]}
    for name, mask in masks.items():
        image_file = Image.fromarray(np.array(mask, np.uint8))
        image_file.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])  # red is also the schema's right hand
        image_file.save(tmp_path / f"{name}.png")
    with pytest.raises(HandBenchError, match=r"left\.png.*--prediction-masks ids.*prediction_masks="):
        score(tmp_path, make_dataset(masks, "sides"))
    assert score(tmp_path, make_dataset(masks, "sides"), prediction_masks="ids").miou == 1


def test_mixed_binary_encodings_require_prediction_masks(tmp_path, make_dataset):
    dataset = make_dataset({"a": [[0, 1]], "b": [[1, 0]]}, "hand")
    write_mask(tmp_path / "a.png", np.array([[0, 1]]))
    write_mask(tmp_path / "b.png", np.array([[255, 0]]))
    with pytest.raises(HandBenchError, match="--prediction-masks binary"):
        score(tmp_path, dataset)
    assert score(tmp_path, dataset, prediction_masks="binary").miou == 1


def test_predictions_without_sides_are_not_scored_as_finger_ids(directory, masks, make_dataset):
    thumbs = {name: np.where(mask > 0, 8, 0) for name, mask in masks.items()}
    for name, mask in thumbs.items():
        write_mask(directory / f"{name}.png", get_schema("finger").merge(mask, "sideless"))
    with pytest.raises(HandBenchError, match="look like schema"):
        score(directory, make_dataset(thumbs))


def test_digest_follows_the_masks_not_their_order(directory, masks, make_dataset):
    digest = score(directory, make_dataset(masks)).digest
    assert score(directory, make_dataset(dict(reversed(masks.items())))).digest == digest
    masks["frame0"][0, 0] += 1
    assert score(directory, make_dataset(masks)).digest != digest


def test_result_file_round_trips_and_rejects_edits(directory, masks, make_dataset):
    write_mask(directory / "frame0.png", masks["frame1"])
    result, path = score(directory, make_dataset(masks), params=5, gflops=1.5), directory / "result.json"
    result.save(path)
    assert Result.load(path) == result
    assert result.image_counts[1:, 0].sum() == 3 * 64 * 64
    for edit, message in (
        ({"miou": 0.99}, "was it edited"),
        ({"format": 3}, "Upgrade"),
        ({"samples": 5}, "samples"),
    ):
        path.write_text(json.dumps(result.to_dict() | edit))
        with pytest.raises(HandBenchError, match=message):
            Result.load(path)


def test_mediapipe_on_real_frames_without_torch(samples):
    program = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr))\n"
    program += "from hand_bench.cli.shell import main; main()"
    arguments = ["score", samples / "data/mediapipe-predictions", "--dataset", "rhd-finger", "--json"]
    arguments += ["--root", samples / "data/rhd/RHD_published_v2", "--partial"]
    run = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True
    )
    result = json.loads(run.stdout)
    assert [round(100 * result[key], 2) for key in ("miou", "hand_miou", "mean_accuracy")] == [
        45.90,
        40.97,
        54.96,
    ]
    assert result["samples"] == 104
    assert result["partial"]
    assert result["gflops"] is None
    assert run.stderr.strip() == "False"


def test_external_dataset_masks_use_the_mask_reader(tmp_path):
    ids = np.eye(4, dtype=np.uint8)
    images = [Image.fromarray(ids), Image.fromarray(255 * ids)]
    dataset = datasets.Dataset.from_dict({"id": ["a", "b"], "image": images, "mask": images})
    for name in "ab":
        write_mask(tmp_path / f"{name}.png", ids)
    for scorer, predictions in ((score, tmp_path), (evaluate, lambda image: ids)):
        with pytest.raises(HandBenchError, match=r"mask of b.*--masks binary"):
            scorer(predictions, dataset, schema="hand")
        assert scorer(predictions, dataset, schema="hand", masks="binary").confusion == [[24, 0], [0, 8]]


def test_schema_that_predict_recorded_is_used(tmp_path, make_dataset):
    write_mask(tmp_path / "masks/a.png", np.array([[0, 1, 5]]))  # person and left_index_tip
    (tmp_path / "schema.json").write_text(json.dumps(get_schema("parts").to_json()))
    assert score(tmp_path / "masks", make_dataset({"a": [[0, 1, 4]]})).miou == 1
