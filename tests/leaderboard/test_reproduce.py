import dataclasses
import json

import pytest
import torch

import hand_bench
import zoo
from leaderboard.submissions.check import check_board
from zoo.checkpoints import model_directory as checkpoint
from zoo.pretrained import load_weight_records
from zoo.record import Training
from zoo.training.recipes import RECIPES
from zoo.training.run_directory import SETTINGS, SETTINGS_FILE


def save_run(directory, seed=0, recipe_changes=None, **changes):
    torch.manual_seed(seed)
    model = zoo.get("fast-scnn")
    run = Training(command="", dataset="synth-finger", samples=640, minutes=15, hardware="1 CPU thread")
    model.record = model.current_record("run").replace(resolution=32, training=[run], **changes)
    checkpoint.save(model, directory)
    recipe = dataclasses.asdict(dataclasses.replace(RECIPES["default"], **recipe_changes or {}))
    data = {"dataset": "synth-finger", "backgrounds": None}
    settings = {"format": SETTINGS.version, "data": data, "schema": {"name": "finger"}, "recipe": recipe}
    (directory / SETTINGS_FILE).write_text(json.dumps(settings))
    return directory


def test_a_reproduced_row_has_the_evaluators_score_and_the_records_facts(cli, board, rhd, tmp_path):
    run = save_run(tmp_path / "run")
    options = ["--dataset", "rhd-finger", "--root", rhd, "--partial", "--name", "Net", "--board", board]
    assert cli("leaderboard", "reproduce", run, *options, "--equal-budget", "--device", "cpu")[0] == 0
    [stored] = check_board(board)
    assert (stored.status, stored.budget, stored.entry.in_domain) == ("reproduced", 640, False)
    assert stored.entry.training_data == "synth frames (640 samples), from scratch"
    assert stored.entry.compute == "15 min on 1 CPU thread"
    expected = hand_bench.evaluate(zoo.get(run), "rhd-finger", root=rhd, partial=True)
    assert stored.entry.result.confusion == expected.confusion
    assert stored.entry.spent_gflops == expected.scored_gflops > 0


def test_a_hub_model_is_reproduced_at_a_revision(cli, board, rhd, hub, tmp_path):
    hub.add("me/net", {path.name: path.read_bytes() for path in save_run(tmp_path / "run").iterdir()})
    options = ["--dataset", "rhd-finger", "--root", rhd, "--partial", "--name", "Net", "--board", board]
    status, _, err = cli("leaderboard", "reproduce", "hf://me/net@main", *options)
    assert status == 0, err
    assert [stored.entry.weights for stored in check_board(board)] == ["hf://me/net@main"]


def test_pretrained_weights_cannot_join_the_equal_budget_track(cli, board, tmp_path):
    run = save_run(tmp_path / "run", pretraining="imagenet")
    options = ["--dataset", "synth-finger", "--name", "Net", "--board", board, "--equal-budget"]
    assert "from scratch" in cli("leaderboard", "reproduce", run, *options)[2]
    assert not board.exists()


@pytest.mark.parametrize("change", [{"resolution": 64}, {"optimiser": "adamw"}])
def test_another_recipe_cannot_join_the_equal_budget_track(cli, board, make_result, tmp_path, change):
    run, result = save_run(tmp_path / "run", recipe_changes=change), tmp_path / "result.json"
    make_result().save(result)
    options = ["--name", "Net", "--board", board, "--equal-budget"]
    assert next(iter(change)) in cli("leaderboard", "submit", result, *options, run)[2]
    assert (
        next(iter(change)) in cli("leaderboard", "reproduce", run, "--dataset", "synth-finger", *options)[2]
    )
    assert not board.exists()


def test_a_submitter_joins_the_equal_budget_track_as_self_reported(cli, board, rhd, tmp_path):
    run, result = save_run(tmp_path / "run"), tmp_path / "result.json"
    hand_bench.evaluate(zoo.get(run), "rhd-finger", root=rhd, partial=True).save(result)
    submit = ["leaderboard", "submit", result, "--name", "Net", "--board", board, "--equal-budget"]
    assert "not scored with the weights" in cli(*submit, save_run(tmp_path / "other", seed=1))[2]
    assert cli(*submit, run)[0] == 0
    [stored] = check_board(board)
    assert (stored.status, stored.budget, stored.entry.architecture) == ("self-reported", 640, "fast-scnn")


def test_refresh_replaces_the_rows_of_earlier_weights(cli, board, rhd, enter, tmp_path):
    name = "ddrnet23-slim.synth"
    earlier = hand_bench.evaluate(zoo.get(save_run(tmp_path / "run")), "rhd-sides", root=rhd, partial=True)
    enter(board, name, earlier, reproduced=True)
    command = ["leaderboard", "refresh", name, "--board", board, "--dataset", "rhd-sides"]
    assert cli(*command, "--corrupt", "--dataset", "rhd-parsing", "--root", f"rhd={rhd}")[0] == 0
    results = {stored.entry.name: stored.entry.result for stored in check_board(board)}
    assert {name: result.refine for name, result in results.items()} == {
        name: False,
        f"{name}, refined": True,
    }
    assert {result.weights_sha256 for result in results.values()} == {load_weight_records()[name].sha256}
    assert sorted(len(stored.entry.drops) for stored in check_board(board)) == [0, 6]
    assert name in (board / "leaderboard.md").read_text("utf-8")
    assert "FAMILY=PATH" in cli(*command, "--root", rhd)[2]
    assert "rhd" in cli(*command, "--root", f"rdh={rhd}")[2]


def test_a_row_on_the_synthetic_board_stores_samples(cli, board, tmp_path):
    options = ["--dataset", "synth-finger", "--name", "Net", "--board", board]
    assert cli("leaderboard", "reproduce", save_run(tmp_path / "run"), *options)[::2] == (0, "")
    [stored] = check_board(board)
    assert (len(stored.entry.samples), stored.entry.in_domain, stored.budget) == (4, True, None)
