"""What users stored with 9e32dab still opens. make_format_2.py says how each file was made."""

import hashlib
import json
import os
import runpy
import tarfile
from pathlib import Path

import pytest

import hand_bench
import zoo
from hand_bench import HandBenchError, Result, read_mask
from zoo.record import Record
from zoo.registry import ARCHITECTURES

IMAGE = "own/images/photo00.png"


@pytest.fixture(autouse=True)
def _extract_archive(tmp_path, home, monkeypatch):
    directory = tmp_path.resolve()
    with tarfile.open(Path(__file__).with_name("format-2.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    monkeypatch.chdir(directory)
    # The settings of `prepare` hold the dataset's path, and their file names hold its hash.
    root, prepared = str(directory / "own"), Path("home/prepared").rename(home / "prepared")
    (prepared / "folder.json").write_text(json.dumps(read_json(prepared / "folder.json") | {"root": root}))
    for path in list(prepared.glob("*-1-*.json")):
        path.rename(path.with_stem(path.stem[:-20] + hashlib.sha256(os.fsencode(root)).hexdigest()[:20]))
    runpy.run_path("plugin.py")
    yield
    del ARCHITECTURES["released-net"]


def read_json(path):
    return json.loads(Path(path).read_text())


def assert_contains(actual, expected):
    """Every stored value is unchanged, at any depth. Keys may have been added."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"format"}:
            assert_contains(actual[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == expected


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        *((Result, path) for path in ("scored.json", "evaluated.json")),
        *((Record, Path(name, "config.json")) for name in ("model", "run", "stopped-run")),
    ],
)
def test_result_and_record_keep_every_field(kind, path):
    assert_contains(json.loads(kind.load(path).to_json()), read_json(path))


def test_leaderboard_entry_passes_check(cli):
    status, out, err = cli("leaderboard", "check", "--board", "board")
    assert status == 0, err
    assert "1 self-reported" in out


def test_prepared_dataset_keeps_splits_and_scores():
    actual = {name: list(split["id"]) for name, split in hand_bench.load("folder", None).items()}
    assert actual == read_json("expected/facts.json")["splits"]
    result, expected = hand_bench.score("predictions", "folder"), read_json("scored.json")
    assert (result.miou, result.digest) == (expected["miou"], expected["digest"])


def test_dumped_dataset_loads():
    dataset = hand_bench.load("folder", "all", root="dumped")
    assert list(dataset["id"]) == read_json("expected/facts.json")["splits"]["test"]
    assert hand_bench.schema_of(dataset).name == "gloves"


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("name", ["run", "float32.onnx", "int8.onnx", "fixed.onnx"])
def test_model_predicts_stored_mask(name, refine):
    expected = read_mask(f"expected/{Path(name).stem}{'-refined' * refine}.png")
    actual = zoo.predict(zoo.get(name), IMAGE, refine=refine)
    assert (actual == expected)[(actual > 0) | (expected > 0)].mean() > 0.9


def test_built_in_model_directory_predicts_stored_mask():
    assert ((zoo.predict(zoo.get("model"), IMAGE) > 0) == (read_mask("expected/model.png") > 0)).all()


@pytest.mark.parametrize("name", ["run", "int8.onnx"])
def test_model_rejects_evaluation_on_its_training_frames(name):
    with pytest.raises(HandBenchError, match="train"):
        hand_bench.evaluate(zoo.get(name), "folder", split="train", count_cost=False)


def test_finished_run_keeps_its_score():
    result = hand_bench.evaluate(zoo.get("run"), "folder", count_cost=False)
    assert result.weights_sha256 == read_json("evaluated.json")["weights_sha256"]
    assert result.miou == pytest.approx(read_json("evaluated.json")["miou"], abs=0.01)


def test_stopped_run_resumes():
    first_rows = Path("stopped-run/metrics.csv").read_text().splitlines()
    model = zoo.train("released-net", "folder", "stopped-run", **read_json("expected/facts.json")["train"])
    assert model.record.training[-1].samples == 32
    assert len(Path("stopped-run/metrics.csv").read_text().splitlines()) > len(first_rows)


def test_hands_files_keep_every_key(cli):
    def list_keys(value, prefix=""):
        if isinstance(value, list):
            return {key for item in value for key in list_keys(item, prefix)}
        children = value.items() if isinstance(value, dict) else ()
        return {prefix}.union(*(list_keys(child, f"{prefix}/{key}") for key, child in children))

    status, _, err = cli("predict", "hand.jpg", "clip.mp4", "--model", "fingerseg", "--hands", "--out", "new")
    assert status == 0, err
    for name in ("hand.json", "clip.json"):
        assert list_keys(read_json(f"predicted/hands/{name}")) <= list_keys(read_json(f"new/hands/{name}"))
