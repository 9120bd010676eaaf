import csv
import html
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import leaderboard
from leaderboard.pages.build import build_site, check_table
from leaderboard.pages.tables import format_boards_as_csv, format_boards_as_markdown
from leaderboard.ranking.boards import make_boards
from leaderboard.submissions import store
from leaderboard.submissions.check import check_board, merge_with_installed
from zoo.pretrained import load_weight_records

NAMES = ["<img src=x>", "a|b", "a\\|b", "=1+1", "@x", "x;=1", "[a](b) *c* `d` &amp;", "{{ 7*7 }}", 'Zoë "手"']


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def site(tmp_path_factory, make_result, enter):
    directory = tmp_path_factory.mktemp("built")
    for index, name in enumerate(NAMES):
        stated = {"training_data": name, "compute": name, "authors": [name], "scored_gflops": index + 1}
        enter(directory / "board", name, make_result(0.1 * index + 0.15), **stated)
    build_site(directory / "board", directory / "site", alone=True)
    return directory / "site"


def test_names_stay_text_in_markdown(site):
    page = MarkdownIt("commonmark").enable("table").render((site / "leaderboard.md").read_text("utf-8"))
    rows = [re.findall(r"<td[^>]*>([^<]*)</td>", row) for row in page.split("<tr>")]
    shown = [[html.unescape(row[column]) for column in (1, 9, 10)] for row in rows if len(row) == 11]
    assert shown == [[name] * 3 for name in NAMES]


def test_names_stay_text_in_csv(site, make_result):
    rows = list(csv.DictReader((site / "leaderboard.csv").read_text("utf-8").splitlines()))
    expected = [{"=1+1": "'=1+1", "@x": "'@x", "x;=1": "x;'=1"}.get(name, name) for name in NAMES]
    for column in ("name", "training_data", "compute", "authors"):
        assert [row[column] for row in rows] == expected
    expected_miou = str(round(make_result(0.15).miou, 6))
    assert (rows[0]["miou"], rows[1]["gflops"], rows[0]["status"]) == (expected_miou, "2.0", "self-reported")


def test_pages_hold_no_markup_from_names_and_link_only_to_files_that_exist(site):
    pages = list(site.rglob("*.html"))
    assert len(pages) >= len(NAMES) + 5
    for page in pages:
        text = page.read_text("utf-8")
        assert "<img src=x" not in text
        for target in re.findall(r'(?:href|src)="(?!data:,|https:)([^"#]+)', text):
            assert (page.parent / target).is_file(), (page, target)


def test_another_process_builds_the_same_bytes_without_torch(site, tmp_path):
    code = "import sys, pathlib, leaderboard.cli, leaderboard.pages.build as b; "
    code += "b.build_site(*map(pathlib.Path, sys.argv[1:]), alone=True); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, site.parent / "board", tmp_path], check=True)
    assert read_files(tmp_path) == read_files(site)


def test_a_rebuild_replaces_only_what_it_wrote(cli, board, make_result, enter, tmp_path):
    out, gone = tmp_path / "site", enter(board, "Gone", make_result())
    command = ["leaderboard", "build", "--alone", "--board", board, "--out", out]
    cli(*command)
    for name in ("CNAME", "boards/notes.html"):
        (out / name).write_text("user")
    gone.unlink()
    assert cli(*command)[0] == 0
    assert not list(out.rglob("gone*"))
    assert [(out / name).read_text() for name in ("CNAME", "boards/notes.html")] == ["user", "user"]
    (out / "index.html").write_text("user")
    assert "--overwrite" in cli(*command)[2]
    assert (out / "index.html").read_text() == "user"
    assert cli(*command, "--overwrite")[0] == 0
    assert "contains the input" in cli(*command[:-1], board)[2]


def test_the_csv_has_a_key_to_every_column(site):
    columns = (site / "leaderboard.csv").read_text("utf-8").splitlines()[0].split(",")
    assert re.findall(r"<dt><code>(\w+)", (site / "csv.html").read_text("utf-8")) == columns


def test_scores_at_points_are_never_called_miou():
    boards = make_boards(
        [each for each in store.load_installed_entries() if each.entry.result.dataset == "ti1k"]
    )
    table = format_boards_as_markdown(boards).split("## ti1k (photographs)")[1].split("## As published")[0]
    assert "| Point score |" in table
    assert not [line for line in table.splitlines() if line.startswith("|") and "mIoU" in line]
    rows = list(csv.DictReader(format_boards_as_csv(boards).splitlines()))
    assert {(row["miou"], row["hand_miou"], bool(row["point_score"])) for row in rows} == {("", "", True)}
    fitting = {name for name, record in load_weight_records().items() if record.schema["name"] != "sides"}
    assert {row.name for row in boards[0].rows} >= fitting


def test_rhd_is_named_and_called_rendered(site):
    page = (site / "boards/rhd-sides-subset-30.html").read_text("utf-8")
    assert "Rendered Hand Pose Dataset" in page
    assert "These frames are rendered" in page


def test_the_repositorys_address_is_one_setting_and_none_is_invented(cli, site, tmp_path, monkeypatch):
    assert "http" not in re.sub("http-equiv", "", (site / "submit.html").read_text("utf-8"))
    command = ["leaderboard", "build", "--alone", "--board", site.parent / "board", "--out", tmp_path]
    monkeypatch.setenv("HAND_BENCH_REPOSITORY", "https://example.org/hands/")
    assert cli(*command)[0] == 0
    for page in (tmp_path / "index.html", tmp_path / "submit.html", next(tmp_path.glob("entries/*/*.html"))):
        assert "pip install git+https://example.org/hands<" in page.read_text("utf-8")
    assert "not a web address" in cli(*command, "--repository", "javascript:alert(1)")[2]


def test_a_local_entry_ranks_among_the_shipped_ones(board, enter):
    shipped = [stored.entry for stored in store.load_installed_entries()]
    result = next(entry.result for entry in shipped if entry.result.dataset == "rhd-finger")
    enter(board, "Local", result, in_domain=False)
    boards = make_boards(merge_with_installed(check_board(board)))
    assert sum(len(row.settings) for each in boards for row in each.rows) == len(shipped) + 1
    [rows] = [each.rows for each in boards if each.result.dataset == "rhd-finger"]
    assert [row.name for row in rows if row.local] == ["Local"]


def test_a_stale_table_fails(cli, board, make_result, enter):
    table = ["leaderboard", "table", "--board", board]
    enter(board, "First", make_result())
    assert [cli(*table)[0], cli(*table, "--check")[0]] == [0, 0]
    enter(board, "Second", make_result(seed=1))
    assert "is stale" in cli(*table, "--check")[2]
    assert [cli(*table)[0], cli(*table, "--check")[0]] == [0, 0]


def test_the_repositorys_entries_pass_and_its_table_is_current():
    assert "MediaPipe" in check_table(Path(leaderboard.__file__).parent).read_text("utf-8")


def test_outside_a_clone_the_installed_board_is_read(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("leaderboard", "check")[1].startswith(f"{Path(leaderboard.__file__).parent} passes")


def test_drops_are_shown_beside_the_clean_score(board, make_result, enter, tmp_path):
    blurred = make_result(0.6, corruption="blur", corruption_version=1)
    clean = make_result(0.2, corrupted=[blurred])
    enter(board, "Net", clean)
    [ranked] = build_site(board, tmp_path / "site", alone=True)
    [row] = ranked.rows
    drop = row.entry.drops["blur"]
    assert (row.score.miou, row.entry.result.corrupted) == (clean.miou, [])
    assert drop.low < drop.miou == clean.miou - blurred.miou < drop.high
    for name in ("leaderboard.md", f"boards/{ranked.slug}.html", f"entries/{row.entry.key}.html"):
        text = (tmp_path / "site" / name).read_text("utf-8")
        assert f"{100 * drop.low:.1f} to {100 * drop.high:.1f}" in text


def test_the_front_page_shows_the_best_score_of_either_setting(board, make_result, enter, tmp_path):
    one_pass = make_result(0.2, weights_sha256="a" * 64)
    enter(board, "Net", one_pass)
    enter(board, "Net, refined", make_result(0.4, weights_sha256="a" * 64, refine=True))
    build_site(board, tmp_path / "site", alone=True)
    assert f"<b>{100 * one_pass.miou:.2f}</b> mIoU" in (tmp_path / "site/index.html").read_text("utf-8")


def test_photographs_come_from_a_prepared_copy_and_are_credited(cli, samples, board, tmp_path):
    [name] = store.INSTALLED.glob("entries/synth-finger/fast-scnn-synth-refined-*")
    for part in (store.ENTRIES, store.REPRODUCED):
        (board / part / "synth-finger").mkdir(parents=True)
        shutil.copy(store.INSTALLED / part / "synth-finger" / name.name, board / part / "synth-finger")
    command = [
        "leaderboard",
        "build",
        "--board",
        board,
        "--alone",
        "--photographs",
        "--out",
        tmp_path / "site",
    ]
    assert "prepare ti1k" in cli(*command)[2]
    cli("prepare", "ti1k", samples / "data/ti1k", "--partial")
    assert cli(*command)[0] == 0
    page = tmp_path / "site/entries/synth-finger" / f"{name.stem}.html"
    assert "MIT licence" in page.read_text("utf-8")
    assert len(list(page.parent.glob("*-ti1k-?.jpg"))) == page.read_text("utf-8").count("-ti1k-") / 2 == 4
