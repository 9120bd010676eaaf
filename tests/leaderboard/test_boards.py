from types import SimpleNamespace

import numpy as np
import pytest

from leaderboard.pages import formatting
from leaderboard.pages.published import compare_with_papers, load_papers
from leaderboard.ranking.boards import make_boards
from leaderboard.ranking.recommendations import select_recommendations
from leaderboard.submissions.check import check_board
from zoo.pretrained import load_weight_records


def list_names(board):
    return sorted([row.entry.name for row in ranked.rows] for ranked in make_boards(check_board(board)))


def test_close_rows_are_tied_and_distant_ones_are_not(board, make_result, enter):
    for seed, errors in enumerate([0.1, 0.4, 0.4]):
        enter(board, f"Net {seed}", make_result(errors, seed))
    [ranked] = make_boards(check_board(board))
    assert [formatting.format_ranks(row.tied_with) for row in ranked.rows] == ["-", "3", "2"]
    assert all(row.score.low < row.score.miou < row.score.high for row in ranked.rows)
    assert formatting.format_ranks([SimpleNamespace(rank=rank) for rank in (1, 3, 3, 4, 5)]) == "1, 3\u20135"


def test_scored_pngs_rank_with_evaluated_models_unless_images_disagree(board, make_result, enter):
    enter(board, "PNGs", make_result(0.1))
    enter(board, "Ours", make_result(0.3, shade=0), reproduced=True)
    assert list_names(board) == [["PNGs", "Ours"]]
    enter(board, "Other images", make_result(0.5, shade=1))
    assert list_names(board) == [["Other images"], ["PNGs", "Ours"]]


def test_other_masks_and_other_budgets_have_their_own_boards(board, make_result, enter):
    enter(board, "A", make_result())
    enter(board, "Other masks", make_result(truth_seed=1))
    enter(board, "Short", make_result(seed=1), reproduced=True, budget=19_200)
    enter(board, "Longer", make_result(seed=2), reproduced=True, budget=38_400)
    boards = make_boards(check_board(board))
    assert len({ranked.slug for ranked in boards}) == 4
    assert "30-frame subset, equal budget of 19,200 samples" in boards[2].title
    assert "1.0% of the 1,920,000" in " ".join(formatting.generate_notes(boards[2]))


@pytest.mark.parametrize("field", ["render_version", "recipe_version"])
def test_equal_budget_runs_of_two_versions_do_not_rank_together(field, board, make_result, enter):
    for version in (1, 2):
        enter(
            board,
            f"V{version}",
            make_result(seed=version),
            reproduced=True,
            budget=64,
            **{field: version},
        )
    assert list_names(board) == [["V1"], ["V2"]]


def test_zero_shot_rows_are_ranked_apart(board, make_result, enter):
    for seed, in_domain in enumerate([None, False, True]):
        enter(board, str(in_domain), make_result(seed=seed), in_domain=in_domain)
    [ranked] = make_boards(check_board(board))
    assert [(row.entry.name, row.rank) for row in ranked.rows] == [("True", 1), ("False", 1), ("None", 1)]


def test_two_passes_share_a_row_only_with_one_pass_of_the_same_weights(board, make_result, enter):
    for seed, (name, weights) in enumerate([("A", "a"), ("Any name", "a"), ("B", "b"), ("B, refined", "c")]):
        result = make_result(0.8 - 0.2 * seed, weights_sha256=weights * 64, refine=seed % 2 == 1)
        enter(board, name, result)
    [ranked] = make_boards(check_board(board))
    rows = [(row.rank, row.name, [each.entry.name for each in row.settings]) for row in ranked.rows]
    assert rows == [(1, "B, refined", ["B, refined"]), (2, "B", ["B"]), (3, "A", ["Any name", "A"])]


def test_a_submission_cannot_attach_itself_to_a_reproduced_row(board, make_result, enter):
    enter(board, "A", make_result(0.5, weights_sha256="a" * 64), reproduced=True)
    enter(board, "A, refined", make_result(0.1, weights_sha256="a" * 64, refine=True))
    assert list_names(board) == [["A, refined", "A"]]


@pytest.mark.parametrize("order", [1, -1])
def test_the_recommended_weights_follow_from_the_reproduced_rows(board, make_result, enter, order):
    good, cheap, poor, claimed = list(load_weight_records().values())[:4][::order]
    for record, errors, cost in [(good, 0.2, 9), (cheap, 0.4, 2), (poor, 0.6, 1), (claimed, 0.1, 1)]:
        result = make_result(errors, dataset="rhd-finger", weights_sha256=record.sha256, scored_gflops=cost)
        enter(board, record.name, result, reproduced=record is not claimed)
    replaced = make_result(0.15, dataset="rhd-finger", weights_sha256="0" * 64, scored_gflops=1)
    enter(board, "Weights that no longer ship", replaced, reproduced=True)
    recommendations = select_recommendations(make_boards(check_board(board)))
    assert (recommendations["accuracy"].weights, recommendations["speed"].weights) == (good.name, cheap.name)


def test_a_papers_figure_is_paired_with_our_best_reproduced_row(board, make_result, enter):
    for name, errors in [("Claimed", 0.1), ("Ours", 0.3), ("Worse", 0.5)]:
        result = make_result(errors, dataset="rhd-finger")
        enter(board, name, result, reproduced=name != "Claimed", in_domain=False)
    found = {gap.dataset: gap for gap in compare_with_papers(make_boards(check_board(board)))}
    assert (found["rhd-finger"].row.name, found["ipn-finger"].row) == ("Ours", None)
    assert "never trained on this dataset, and was tested on 30 frames" in found["rhd-finger"].differences[-1]


def test_each_papers_best_figure_is_in_its_tables():
    for paper in load_papers():
        rows = [row for table in paper["tables"] for row in table["rows"]]
        for best in paper["best"]:
            assert any(row[0].startswith(best["method"]) and best["miou"] in row for row in rows)


def test_the_caveat_on_fingerseg_follows_from_its_table():
    fingerseg, msdb = load_papers()
    means = np.array([row[1:] for row in fingerseg["tables"][1]["rows"]], float).mean(0)
    assert f"{means[1]:.2f} and {means[0]:.2f}" in fingerseg["caveats"][0]
    assert (len(fingerseg["tables"]), len(msdb["tables"])) == (3, 5)
    assert "13 classes" in fingerseg["caveats"][1] and "2,728" in fingerseg["caveats"][1]


def test_every_published_figure_is_in_the_papers_text(samples):
    for paper, name in zip(load_papers(), ("fingerseg", "msdb-fcn"), strict=True):
        text = " ".join((samples / f"papers/{name}.txt").read_text("utf-8").replace("M ", " ").split())
        for table in paper["tables"]:
            rows = [row[1:] for row in table["rows"]]
            for figures in zip(*rows, strict=True) if table["columns"][0] == "Class" else rows:
                assert " ".join(figures) in text


def test_equal_scores_share_a_rank(board, make_result, enter):
    for name, errors in [("a", 0.2), ("b", 0.2), ("c", 0.6)]:
        enter(board, name, make_result(errors, weights_sha256=name * 64), reproduced=True)
    assert [row.rank for row in make_boards(check_board(board))[0].rows] == [1, 1, 3]
