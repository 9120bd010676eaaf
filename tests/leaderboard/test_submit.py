import json

import pytest

from leaderboard.submissions.check import check_board


@pytest.fixture
def result_file(make_result, tmp_path):
    make_result().save(tmp_path / "result.json")
    return tmp_path / "result.json"


def test_submit_check_and_build_in_an_empty_directory(cli, result_file, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    details = ["--author", "Zoë", "--link", "https://example.org/a?b=1", "--compute", "1 h", "--zero-shot"]
    status, out, _ = cli("leaderboard", "submit", result_file, "--name", " My  net ", *details)
    assert status == 0
    assert "same 30 frames" in out and "--training-data" in out
    [path] = (tmp_path / "empty").rglob("*.json")
    assert path.parent == tmp_path / "empty/leaderboard/entries/rhd-sides-subset-30"
    stored = json.loads(path.read_text())
    assert (stored["name"], stored["authors"], stored["in_domain"]) == ("My net", ["Zoë"], False)
    assert "0 reproduced, 1 self-reported" in cli("leaderboard", "check")[1]
    assert cli("leaderboard", "build", "--out", "site")[0] == 0
    assert "My net" in (tmp_path / "empty/site/index.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["../../up", "/etc/x", "C:\\x", "..", "NUL", "手", "=1+1", "x" * 80])
def test_name_cannot_change_the_entry_directory(cli, result_file, board, name):
    assert cli("leaderboard", "submit", result_file, "--name", name, "--board", board)[0] == 0
    [path] = set(board.parent.rglob("*.json")) - {result_file}
    assert path.parent == board / "entries/rhd-sides-subset-30"
    assert check_board(board)[0].entry.name == name


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--link", "javascript:alert(1)", "not a web address"),
        ("--link", "javascript://example.org/%0Aalert(1)", "not a web address"),
        ("--link", "data:text/html,x", "not a web address"),
        ("--link", 'https://example.org/" onclick="x', "not a web address"),
        ("--name", " ", "is empty"),
        ("--name", "a\u202eb", "U+202E"),
        ("--name", "x" * 81, "at most 80"),
        ("--scored-gflops", "nan", "scored_gflops"),
    ],
)
def test_bad_details_are_rejected_and_nothing_is_written(cli, result_file, board, option, value, cause):
    status, _, err = cli("leaderboard", "submit", result_file, "--name", "a", "--board", board, option, value)
    assert status == 1 and cause in err
    assert not board.exists()


def test_a_name_or_a_result_is_added_only_once(cli, result_file, board, make_result):
    submit = ["leaderboard", "submit", result_file, "--board", board, "--name"]
    assert cli(*submit, "Net")[0] == 0
    assert "is a duplicate of" in cli(*submit, "Other")[2]
    make_result(seed=1).save(result_file)
    assert "--overwrite" in cli(*submit, "NET")[2]
    assert cli(*submit, "Net", "--overwrite")[0] == 0
    make_result(seed=2).save(result_file)
    assert cli(*submit, "Net+")[0] == 0
    assert sorted(filed.entry.name for filed in check_board(board)) == ["Net", "Net+"]


def test_a_submission_cannot_replace_a_reproduced_row(cli, result_file, board, make_result, enter):
    enter(board, "Net", make_result(seed=1), reproduced=True)
    status, _, err = cli(
        "leaderboard", "submit", result_file, "--board", board, "--name", "Net", "--overwrite"
    )
    assert status == 1 and "reproduced entry" in err


@pytest.mark.parametrize(
    ("trained_on", "in_domain"),
    [
        (["imagenet", "rhd-finger"], True),
        (["imagenet", "synth-finger"], False),
        (["lvd-142m", "synth-finger"], False),
        (["synth-finger", "unrecorded"], None),
        (["rhd-parsing", "unrecorded"], True),
        (["ipn-finger"], False),
        (["folder"], None),
        (None, None),
    ],
)
def test_the_weights_record_says_whether_it_is_in_domain(board, make_result, enter, trained_on, in_domain):
    enter(board, "Net", make_result(trained_on=trained_on))
    assert check_board(board)[0].entry.in_domain is in_domain


@pytest.mark.parametrize("trained_on", [["rhd-parsing"], ["imagenet", "rhd-finger", "unrecorded"]])
def test_zero_shot_cannot_contradict_the_record(cli, result_file, board, make_result, trained_on):
    make_result(trained_on=trained_on).save(result_file)
    status, _, err = cli("leaderboard", "submit", result_file, "--board", board, "--name", "a", "--zero-shot")
    assert status == 1 and "shows training on rhd-sides" in err


def test_a_result_on_own_data_stays_out_of_the_public_table(cli, result_file, board, make_result):
    board.mkdir()
    (board / "published.toml").touch()
    make_result(dataset="folder").save(result_file)
    output = cli("leaderboard", "submit", result_file, "--board", board, "--name", "Private")[1]
    assert "stays local" in output and "pull request" not in output
    assert (board / "entries/folder-sides-subset-30/.gitignore").read_text() == "*\n"
    assert cli("leaderboard", "table", "--board", board)[0] == 0
    assert "Private" not in (board / "leaderboard.md").read_text("utf-8")
    assert cli("leaderboard", "build", "--alone", "--board", board, "--out", board.parent / "site")[0] == 0
    assert "Private" in (board.parent / "site/boards/folder-sides-subset-30.html").read_text("utf-8")


def test_an_entry_is_not_written_inside_an_input(cli, result_file, tmp_path):
    options = ["--name", "a", "--predictions", tmp_path, "--board", tmp_path / "board"]
    assert "is inside the input" in cli("leaderboard", "submit", result_file, *options)[2]
