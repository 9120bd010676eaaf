"""Runs the code that the site's pages show, taken from the pages themselves."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image

import hand_bench
from hand_bench import Result
from hand_bench.cli.shell import app
from leaderboard.pages.build import build_site
from leaderboard.submissions import store
from leaderboard.submissions.check import check_board
from leaderboard.submissions.commands import format_track_command, load_shipped_names
from leaderboard.submissions.entry import Details, Entry, read_document

PLUGIN = """import torch, zoo
zoo.register("{}")(lambda classes: torch.nn.Conv2d(3, classes, 8, 8))
"""
SUBSET = ["--dataset", "rhd-finger", "--root", "subset", "--partial"]
SHIPPED = sorted(
    path
    for name in ("fast-scnn-synth-refined", "mediapipe")
    for path in store.INSTALLED.glob(f"entries/*/{name}*")
)


def read_snippets(page):
    """Each one's language and code, but for the first, which installs the package that is being tested."""
    found = re.findall(r'<pre [^>]*data-language="(\w+)">(.*?)</pre>', page.read_text("utf-8"), re.DOTALL)
    assert found[0][1].startswith("pip install ")
    return [(language, html.unescape(code)) for language, code in found[1:]]


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Runs snippets in an empty directory with a photo, and returns the last result that they scored."""
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (64, 48)).save("photo.jpg")

    def run_all(snippets, steps=None):
        result = None
        for language, code in snippets:
            if language == "python":
                exec(code, {})
                continue
            for line in code.replace("\\\n", "").splitlines():
                if "mediapipe-env" in line:
                    run_mediapipe(line)
                elif not line.startswith("hand-bench prepare"):  # it downloads; tests give a local copy
                    result = run_command(shlex.split(line), steps) or result
        return result

    def run_command(words, steps):
        assert words.pop(0) == "hand-bench"
        scores = words[0] in ("evaluate", "score") and "--out" not in words
        if steps and "--steps" in words:
            words[words.index("--steps") + 1] = steps
        if words[0] in ("train", "compare"):
            words += ["--workers", "0", "--validations", "0"]
        status, out, err = cli(*words, *["--json"] * scores)
        assert status == 0, err
        return Result.from_dict(json.loads(out)) if scores else None

    return run_all


def run_mediapipe(line):
    if not (environment := os.environ.get("HAND_BENCH_MEDIAPIPE")):
        pytest.skip("HAND_BENCH_MEDIAPIPE is not set to an environment with mediapipe 0.10.21")
    if "-m venv" in line:
        Path("mediapipe-env").symlink_to(environment)
    elif "pip install" not in line:
        subprocess.run(["bash", "-ec", line], check=True)


def load_only_entry(board):
    """The result of a board's one entry, and the snippets of its page."""
    [stored] = check_board(board)
    build_site(board, board.parent / "site", alone=True)
    return stored.entry.result, read_snippets(board.parent / f"site/entries/{stored.entry.key}.html")


@pytest.fixture(scope="module")
def shipped_site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shipped")
    build_site(store.INSTALLED, directory)
    return directory


@pytest.mark.parametrize("refine", [False, True])
def test_shipped_weights_are_named_by_their_hash(cli, run, board, rhd, refine):
    options = [*SUBSET, "--name", "Any name", *["--refine"] * refine]
    assert cli("leaderboard", "reproduce", "ddrnet23-slim", *options)[0] == 0
    expected, snippets = load_only_entry(board)
    assert f"schema='finger', refine={refine})" in snippets[-1][1]
    assert "prepare rhd-finger --download" in snippets[0][1]
    assert run(snippets) == expected
    assert Path("overlay.jpg").is_file()


def test_a_registered_model_joins_the_equal_budget_track_and_is_trained_again(cli, run, board, rhd):
    Path("plugin.py").write_text(PLUGIN.format("snippet-net"))
    training = "hand-bench train snippet-net --plugin plugin.py --dataset synth-finger --steps 1 --out run"
    run([("sh", training)])
    options = [*SUBSET, "--name", "Net", "--plugin", "plugin.py", "--equal-budget"]
    assert cli("leaderboard", "reproduce", "run", *options)[0] == 0
    expected, snippets = load_only_entry(board)
    assert snippets[-1][1].count("--plugin plugin.py") == 2
    assert run(snippets).confusion == expected.confusion


def test_weights_that_do_not_ship_on_a_users_own_data(cli, run, board, rhd):
    import zoo

    zoo.save(zoo.get("fast-scnn", schema="sides"), "weights")
    shutil.copytree(rhd / "evaluation/color", "data/test/images")
    for frame in range(3):
        hand_bench.write_mask(f"data/test/masks/{frame:05}.png", np.eye(32, dtype=np.uint8) * frame)
    options = ["--dataset", "folder", "--root", "data", "--schema", "sides", "--size", "64x96"]
    assert cli("evaluate", "weights", *options, "--out", "result.json")[0] == 0
    assert cli("leaderboard", "submit", "result.json", "--name", "Net")[0] == 0
    expected, snippets = load_only_entry(board)
    assert run(snippets) == expected


def test_masks_from_another_framework(run, board, rhd, enter):
    for frame in range(3):
        hand_bench.write_mask(f"predictions/{frame:05}.png", np.eye(32, dtype=np.uint8))
    enter(board, "Masks", hand_bench.score("predictions", "rhd-finger", root=rhd, partial=True))
    expected, snippets = load_only_entry(board)
    assert run(snippets) == expected


def test_a_submitters_text_stays_one_word_of_a_command():
    name = "x; touch 'y' $(z)"
    command = format_track_command(Details(name="Net", architecture=name), 64)
    assert shlex.split(command)[:4] == ["hand-bench", "train", name, "--plugin"]


def test_front_page_code_gives_the_legend_classes_and_saves_an_overlay(run, shipped_site):
    [snippet] = read_snippets(shipped_site / "index.html")
    variables = {}
    exec(snippet[1], variables)
    assert variables["result"].schema.name == "finger" and Path("overlay.jpg").is_file()


def test_the_submit_page_leads_to_rows_on_both_tracks(run, shipped_site, board):
    *submit, (_, plugin), join = read_snippets(shipped_site / "submit.html")
    Path("plugin.py").write_text(plugin)
    run([*submit[:-1], submit[1], submit[3], join], steps="1")  # steps can be repeated
    submitted, registered = sorted(check_board(board), key=lambda stored: stored.entry.name)
    assert (len(submitted.entry.samples), submitted.entry.spent_gflops, registered.budget) == (4, 5.5, 32)
    assert submit[-1][1] == "hand-bench leaderboard build --out site"


def test_every_shipped_model_shows_or_links_to_predictions(shipped_site):
    pages = {path: path.read_text("utf-8") for path in shipped_site.glob("entries/*/*.html")}
    assert [path for path, text in pages.items() if "Sample predictions" not in text] == []


def test_shipped_commands_parse_and_match_their_results():
    commands, names = typer.main.get_command(app), load_shipped_names()
    for stored in store.load_installed_entries():
        entry, result, parsed = stored.entry, stored.entry.result, {}
        for program, name, *arguments in map(shlex.split, entry.commands):
            if program == "hand-bench":
                parsed[name] = commands.get_command(None, name).make_context(name, arguments).params
        scoring = parsed["evaluate" if result.weights_sha256 else "score"]
        assert (scoring["dataset"], scoring["partial"]) == (result.dataset, result.partial)
        if result.weights_sha256:
            assert scoring["model"] == names.get(result.weights_sha256, "./weights")
            assert (scoring["refine"], bool(scoring["corrupt"])) == (result.refine, bool(entry.drops))
            assert (len(entry.commands) > 1) == (result.weights_sha256 not in names), stored.path
        if stored.budget:
            assert (parsed["train"]["model"], 32 * parsed["train"]["steps"]) == (
                entry.architecture,
                stored.budget,
            )


@pytest.mark.slow
@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_shipped_page_gives_its_score_again(cli, run, shipped_site, path, samples):
    """One cheap model and MediaPipe cover each board's steps. test_pretrained.py scores the other weights."""
    entry = read_document(Entry, path)
    Path("subset").symlink_to(samples / "data/rhd")
    if directory := {"ti1k": "ti1k", "ge-real": "ge"}.get(entry.result.dataset):
        assert cli("prepare", entry.result.dataset, samples / "data" / directory, "--partial")[0] == 0
    actual = run(read_snippets(shipped_site / f"entries/{entry.key}.html"))
    assert (actual.digest, actual.miou) == (entry.result.digest, pytest.approx(entry.result.miou, abs=0.003))
