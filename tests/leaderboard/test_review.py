import subprocess
from pathlib import Path

import pytest
import yaml


def run_git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout


def commit_all():
    run_git("add", ".")
    run_git("commit", "-m", "Change")
    return run_git("rev-parse", "HEAD").strip()


@pytest.fixture
def review(cli, board, make_result, enter, monkeypatch, tmp_path_factory):
    """In a fork of a repository that has one entry. Commits the changes, and reviews them from upstream."""
    upstream = tmp_path_factory.mktemp("upstream")
    monkeypatch.chdir(upstream)
    enter(upstream / "leaderboard", "Old", make_result())
    run_git("init", "-b", "main")
    commit_all()
    run_git("clone", upstream, board.parent)
    enter(upstream / "leaderboard", "Merged since the fork", make_result(seed=2))
    commit_all()
    monkeypatch.chdir(board.parent)

    def run(subdirectory=""):
        head = commit_all()
        monkeypatch.chdir(upstream / subdirectory)
        run_git("fetch", "--no-tags", board.parent, head)
        return cli("leaderboard", "review", head)

    return run


def test_a_submitted_entry_passes_without_being_checked_out(cli, review, make_result, tmp_path_factory):
    result = tmp_path_factory.mktemp("scored") / "result.json"
    make_result(seed=1).save(result)
    path = cli("leaderboard", "submit", result, "--name", "New")[1].split()[-1]
    assert cli("leaderboard", "table")[0] == 0
    assert review()[:2] == (0, f"{path} passes.\n")
    assert not Path(path).exists()


def test_a_fork_cannot_edit_anothers_entry(review, board, edit):
    [old] = board.rglob("*.json")
    edit(old, compute="a year")
    status, _, err = review()
    assert status == 1
    assert f"changes 'leaderboard/entries/{old.parent.name}/{old.name}'" in err


@pytest.mark.parametrize("subdirectory", ["", "leaderboard"])
def test_a_copy_of_an_entry_merged_since_the_fork_is_rejected(
    review, board, make_result, enter, subdirectory
):
    enter(board, "Copy", make_result(seed=2))
    assert "is a duplicate of" in review(subdirectory)[2]


def test_the_workflow_runs_on_default_settings_and_installs_the_base_branch():
    workflow = yaml.safe_load((Path(__file__).parents[2] / ".github/workflows/submission.yml").read_text())
    assert list(workflow[True]) == ["pull_request"]  # YAML reads the key `on` as true
    assert workflow["jobs"]["review"]["steps"][0]["with"]["ref"] == "${{ github.base_ref }}"


def test_a_change_to_code_alone_is_no_submission(review):
    Path("code.py").write_text("")
    assert review()[:2] == (0, "It changes no entry.\n")


def test_an_attestation_is_rejected(review, board, make_result, enter):
    enter(board, "New", make_result(seed=1), reproduced=True)
    assert "Only maintainers record a reproduction" in review()[2]


def test_an_edited_score_is_rejected(review, board, make_result, enter, edit):
    edit(enter(board, "New", make_result(seed=1)), result={"miou": 1})
    assert "miou is 1.0, but" in review()[2]


@pytest.mark.parametrize("change", ["code", "removal", "edit", "link"])
def test_a_submission_only_adds_entries(review, board, make_result, enter, edit, change):
    [old] = board.rglob("*.json")
    enter(board, "New", make_result(seed=1))
    {
        "code": lambda: (board / "check.py").write_text(""),
        "removal": old.unlink,
        "edit": lambda: edit(old, compute="a year"),
        "link": lambda: old.with_name("link.json").symlink_to(old.name),
    }[change]()
    assert "only adds files that `submit` wrote" in review()[2]


@pytest.mark.parametrize("other_change", [None, "entry", "README.md"])
def test_an_edited_table_is_rejected(cli, review, board, make_result, enter, other_change):
    if other_change == "entry":
        enter(board, "New", make_result(seed=1))
    elif other_change:
        Path(other_change).write_text("")
    cli("leaderboard", "table")
    table = board / "leaderboard.md"
    table.write_text(table.read_text("utf-8").replace("self-reported |", "reproduced |"), "utf-8")
    assert "is not the generated table" in review()[2]


def test_an_entry_on_own_data_is_rejected(review, board, make_result, enter):
    enter(board, "Private", make_result(dataset="folder"))
    assert "stay local" in review()[2]


def test_every_pull_request_has_its_entries_checked():
    workflow = yaml.safe_load((Path(__file__).parents[2] / ".github/workflows/submission.yml").read_text())
    fork, branch = (workflow["jobs"][name] for name in ("review", "check"))
    assert fork["if"].replace("!=", "==") == branch["if"]
    assert branch["steps"][-1]["run"] == "hand-bench leaderboard table --check"
