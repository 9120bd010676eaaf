import json
import statistics

import pytest

import zoo
from hand_bench import Result
from zoo.training.recipes import get_recipe


@pytest.fixture
def compare(cli, tiny, root, small_arguments):
    dataset = ["--dataset", "folder", "--root", root, "--schema", "hand", "--split", "val"]
    return lambda *arguments: cli("compare", *arguments, *dataset, "--steps", 1, *small_arguments)


def test_compare_scores_held_out_frames_and_supports_init_from(compare, tmp_path):
    status, out, err = compare("tiny:loss=focal", "--out", tmp_path / "a")
    assert status == 0, err
    assert "folder val: 1 samples\n" in out
    status, _, err = compare("tiny:loss=focal", "--out", tmp_path / "b", "--init-from", tmp_path / "a")
    assert status == 0, err
    assert len(zoo.get(tmp_path / "b/tiny_loss=focal").record.training) == 2


def test_each_model_gets_its_default_recipe_at_its_parents_scale(
    cli, tiny, train, root, tmp_path, monkeypatch
):
    train("folder", tmp_path / "a/tiny", root=root, schema="hand", validations=1)
    monkeypatch.setattr("zoo.training.plan.select_default_recipe", lambda *_: "dinov2-fine-tune")
    dataset = ["--dataset", "folder", "--root", root, "--schema", "hand", "--split", "val", "--workers", 0]
    directories = ["--init-from", tmp_path / "a", "--out", tmp_path / "b"]
    status, _, err = cli("compare", tiny, *dataset, *directories, "--steps", 1)
    assert status == 0, err
    recipe = json.loads((tmp_path / "b/tiny/run.json").read_text())["recipe"]
    assert recipe == vars(get_recipe("dinov2-fine-tune", steps=1, resolution=64, zoom=32))


def test_seeds_give_mean_and_standard_deviation(compare, tmp_path):
    compare("tiny", "--out", tmp_path / "runs")
    status, out, err = compare("tiny", "--out", tmp_path / "runs", "--seeds", 3, "--json")
    assert status == 0, err
    assert err.count("Already finished") == 1
    (summary,) = json.loads(out)
    directories = [tmp_path / "runs" / name for name in ("tiny", "tiny_seed=1", "tiny_seed=2")]
    scores = [Result.load(directory / "result.json").miou for directory in directories]
    assert len(set(scores)) > 1
    assert [(run["seed"], run["miou"]) for run in summary["runs"]] == list(enumerate(scores))
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    assert (summary["miou"], summary["miou_std"]) == pytest.approx((mean, deviation))
    table = compare("tiny", "--out", tmp_path / "runs", "--seeds", 3)[1]
    assert f"{100 * mean:.2f} ± {100 * deviation:.2f}" in table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tiny"], "--seeds"),
        (["mynet"], "--plugin"),
        (["tiny:frozen_norm=1"], "--init"),
        (["--seed", 2**20 - 1, "--seeds", 2], "The seed must be"),
        (["--recipe", "msdb-fcn"], "--set hold_out=0.1"),
    ],
)
def test_invalid_arguments_raise_before_training(compare, tmp_path, arguments, message):
    status, _, err = compare("tiny", *arguments, "--out", tmp_path / "runs")
    assert status == 1
    assert message in err
    assert not (tmp_path / "runs").exists()
