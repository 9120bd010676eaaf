"""The papers' own figures, digit for digit. They are shown apart and never ranked with measured rows."""

import tomllib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from leaderboard.ranking.boards import Board, Row


class PaperComparison(NamedTuple):
    """A paper's best figure on a dataset, and our best reproduced row there, if there is one."""

    dataset: str
    method: str
    miou: str
    board: Board | None
    row: Row | None
    differences: list[str]


def load_papers() -> list[dict[str, Any]]:
    """Return the papers of `published.toml`: title, source, link, caveats, best figures and tables."""
    return tomllib.loads(files("leaderboard").joinpath("published.toml").read_text("utf-8"))["papers"]


def compare_with_papers(boards: Sequence[Board]) -> Iterator[PaperComparison]:
    for best in (best for paper in load_papers() for best in paper["best"]):
        candidates = [
            (board, row)
            for board in boards
            if board.result.dataset == best["dataset"] and board.benchmark and not board.budget
            if board.result.schema == board.benchmark.schema
            for row in board.rows
            if row.is_official
        ]
        board, row = max(
            candidates, key=lambda pair: (pair[0].result.samples, pair[1].score.miou), default=(None, None)
        )
        differences = list(best["differences"])
        if board and row:
            never = "never trained on this dataset"
            training = never if row.entry.in_domain is False else f"trained on {row.entry.training_data}"
            subset = f", and was tested on {board.result.samples:,} frames" * board.result.partial
            differences.append(f"Ours {training}{subset}.")
        yield PaperComparison(best["dataset"], best["method"], best["miou"], board, row, differences)
