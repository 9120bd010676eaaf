"""The shipped weights that the front page recommends, computed from the boards."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from leaderboard.ranking.boards import Board, Row
from leaderboard.submissions.commands import load_shipped_names

DATASETS = ("ge-real", "ti1k", "rhd-finger", "synth-finger")
"""The datasets of whole fingers that recommendations are computed from."""


class Recommendation(NamedTuple):
    weights: str
    refine: bool
    rows: list[tuple[Board, Row]]

    @property
    def mean_gflops(self) -> float:
        return fmean(row.entry.spent_gflops or 0 for _, row in self.rows)


def select_recommendations(boards: Sequence[Board]) -> dict[str, Recommendation]:
    """Of the settings that are on the most boards, return the best, and the best at a quarter of its cost."""
    shipped_names, by_setting = load_shipped_names(), defaultdict(list)
    for board in boards:
        for row in board.settings if board.result.dataset in DATASETS else ():
            name = shipped_names.get(row.entry.result.weights_sha256)
            if name and row.is_official and row.entry.spent_gflops:
                by_setting[name, row.entry.result.refine].append((board, row))
    # Means over different boards are not comparable.
    slugs = {setting: [board.slug for board, _ in rows] for setting, rows in by_setting.items()}
    longest = max(slugs.values(), key=len, default=None)
    candidates = [Recommendation(*key, rows) for key, rows in by_setting.items() if slugs[key] == longest]
    candidates.sort(key=lambda each: -fmean(row.score.miou for _, row in each.rows))
    cheap = [each for each in candidates if each.mean_gflops <= candidates[0].mean_gflops / 4]
    return {purpose: best[0] for purpose, best in (("accuracy", candidates), ("speed", cheap)) if best}
