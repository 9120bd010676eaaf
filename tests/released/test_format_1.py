"""What users stored with c0a4382 still opens. make_format_1.py says how each file was made."""

import json
from pathlib import Path

import numpy as np
import pytest

import hand_bench
import zoo
from hand_bench import HandBenchError, Result, read_mask
from hand_bench.inference.pipeline import Pipeline

GLOVES = ("background", "left_glove", "right_glove")
IMAGE = "own/images/photo00.png"

pytestmark = pytest.mark.usefixtures("released")


def read_json(path):
    return json.loads(Path(path).read_text())


def read_files(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize("name", ["scored.json", "evaluated.json"])
def test_result_keeps_every_field(name):
    fields = json.loads(Result.load(name).to_json())
    for key, value in read_json(name).items():
        assert key == "format" or fields[key] == value, key


def test_leaderboard_entries_pass_and_keep_their_attestation(cli):
    status, out, err = cli("leaderboard", "check", "--board", "board")
    assert status == 0, err
    assert "1 reproduced, 1 self-reported" in out


def test_prepared_dataset_keeps_its_schema_splits_and_scores():
    splits = hand_bench.load("folder", None)
    assert {name: list(split["id"]) for name, split in splits.items()} == read_json("expected/facts.json")[
        "splits"
    ]
    assert hand_bench.schema_of(splits["test"]).names == GLOVES
    result, expected = hand_bench.score("predictions", "folder"), read_json("scored.json")
    assert (result.miou, result.digest) == (expected["miou"], expected["digest"])


def test_rendered_dataset_loads():
    frames = hand_bench.load("folder", "all", root="rendered")
    assert hand_bench.schema_of(frames).name == "finger"
    assert list(frames["id"]) == ["scene-00000", "scene-00001"]
    assert np.array_equal(frames[1]["mask"], read_mask("rendered/masks/scene-00001.png"))


def test_model_directory_predicts_stored_mask():
    model = zoo.get("model")
    assert model.schema.names == GLOVES
    expected = read_mask("expected/model.png")
    assert np.array_equal(
        Pipeline(model, benchmark=True).predict_masks([hand_bench.read_image(IMAGE)])[0], expected
    )
    # `predict` goes on to give each hand one side.
    assert np.array_equal(zoo.predict(model, IMAGE) > 0, expected > 0)


def test_run_keeps_score_and_training_frames():
    model = zoo.get("run")
    result, expected = hand_bench.evaluate(model, "folder", count_cost=False), read_json("evaluated.json")
    assert result.weights_sha256 == expected["weights_sha256"]
    assert result.miou == pytest.approx(expected["miou"], abs=1e-3)
    with pytest.raises(HandBenchError, match="train"):
        hand_bench.evaluate(model, "folder", split="train", count_cost=False)


def test_stopped_run_resumes():
    first_rows = Path("run/metrics.csv").read_text().splitlines()
    model = zoo.train("dabnet", "folder", "run", **read_json("expected/facts.json")["train"])
    assert model.record.training[-1].samples == 16
    assert len(Path("run/metrics.csv").read_text().splitlines()) > len(first_rows)


@pytest.mark.parametrize(("refine", "expected"), [(False, "exported"), (True, "exported-refined")])
def test_exported_model_predicts_stored_mask(refine, expected):
    (mask,) = Pipeline(zoo.get("exported.onnx"), refine=refine, benchmark=True).predict_masks(
        [hand_bench.read_image(IMAGE)]
    )
    assert (mask == read_mask(f"expected/{expected}.png")).mean() > 0.99


def test_hub_dataset_loads(hub):
    hub.add("datasets/me/gloves", read_files("hub-dataset"))
    test = hand_bench.load("hf://datasets/me/gloves", "test")
    assert hand_bench.schema_of(test).names == GLOVES
    assert hand_bench.score("predictions", test).digest == read_json("scored.json")["digest"]


def test_hub_model_loads(hub):
    hub.add("me/dabnet", read_files("hub-model"))
    assert zoo.get("hf://me/dabnet").record.sha256 == read_json("run/config.json")["sha256"]
