"""Checked entries, grouped into boards of comparable results, and ranked."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hand_bench.data.registry import DATASETS, DatasetEntry
from hand_bench.evaluation import bootstrap
from hand_bench.evaluation.bootstrap import Estimate
from hand_bench.evaluation.breakdown import GroupScore, breakdown
from hand_bench.evaluation.comparable import partition_results
from hand_bench.evaluation.result import Result
from hand_bench.runtime.terminal import format_percent
from leaderboard.submissions.entry import RECIPE_VERSION, Entry, get_board_slug
from leaderboard.submissions.ground_truth import find_ground_truth, get_benchmark
from leaderboard.submissions.store import StoredEntry

SECTION_TITLES = {
    True: "Trained on this dataset",
    False: "Never trained on this dataset",
    None: "Not stated whether trained on this dataset",
}


@dataclass(frozen=True)
class Row:
    """A model on a board. If it was entered with one pass and with two, it is ranked by the two."""

    name: str
    entry: Entry
    status: str
    local: bool
    score: Estimate
    rank: int = 0
    """Scores that print the same have the same rank. A one-pass setting has rank 0."""
    tied_with: Sequence["Row"] = ()
    """The other rows that the paired bootstrap cannot distinguish from this one."""
    one_pass: "Row | None" = None

    @property
    def settings(self) -> list["Row"]:
        """This row, then the same model with one pass if it has that entry too."""
        return [self, self.one_pass] if self.one_pass else [self]

    @property
    def is_official(self) -> bool:
        return self.status == "reproduced" and not self.local

    @cached_property
    def group_scores(self) -> list[GroupScore]:
        """The scores by skin tone, hand size and view, on a built-in dataset."""
        ground_truth = find_ground_truth(self.entry.result)
        groups = breakdown(self.entry.result, ground_truth.attributes) if ground_truth else []
        return [group for group in groups if group.score]


@dataclass(frozen=True)
class Section:
    title: str
    rows: list[Row]


@dataclass(frozen=True)
class Board:
    slug: str
    title: str
    result: Result
    """One of its results, for the fields that they all share."""
    budget: int | None
    sections: list[Section]
    has_other_copies: bool = False

    @property
    def rows(self) -> list[Row]:
        return [row for section in self.sections for row in section.rows]

    @property
    def settings(self) -> list[Row]:
        """A row for each entry, including those with one pass."""
        return [setting for row in self.rows for setting in row.settings]

    @property
    def benchmark(self) -> DatasetEntry | None:
        return get_benchmark(self.result.dataset)


def make_boards(entries: Sequence[StoredEntry]) -> list[Board]:
    """Return the boards, with real images first and the equal-budget track last."""
    by_track, boards = defaultdict(list), {}
    for stored in entries:
        budget, entry = stored.budget, stored.entry
        by_track[budget, budget and entry.render_version, budget and entry.recipe_version].append(stored)
    for (budget, render_version, _), members in by_track.items():
        trusted = {index for index, stored in enumerate(members) if stored.attestation}
        partition = partition_results([stored.entry.result for stored in members], trusted)
        for (split, image_digest), indices in partition.items():
            board = _make_board([members[index] for index in indices])
            boards[board.slug, ((split, budget, render_version), image_digest)] = board
    slug_counts = Counter(slug for slug, _ in boards)
    for (slug, identity), board in boards.items():
        if slug_counts[slug] > 1:
            suffix = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
            title = f"{board.title}, copy {suffix}"
            boards[slug, identity] = replace(
                board, slug=f"{slug}-{suffix}", title=title, has_other_copies=True
            )
    names = sorted(DATASETS, key=lambda name: not DATASETS[name].photographs)
    order = defaultdict(lambda: len(names), {name: index for index, name in enumerate(names)})
    return sorted(boards.values(), key=lambda each: (each.budget or 0, order[each.result.dataset], each.slug))


def _make_board(members: list[StoredEntry]) -> Board:
    members = sorted(members, key=lambda stored: (-stored.entry.result.miou, stored.entry.key))
    # A self-reported entry must not change the frame groups of reproduced ones.
    trusted = [stored for stored in members if stored.attestation] or members
    weights = bootstrap.draw_weights(bootstrap.get_groups([stored.entry.result for stored in trusted]))
    sections = []
    for in_domain, title in SECTION_TITLES.items():
        if selected := [stored for stored in members if stored.entry.in_domain is in_domain]:
            sections.append(Section(title, _rank_entries(selected, weights)))
    entry, budget = members[0].entry, members[0].budget
    slug, title = get_board_slug(entry.result), _format_title(entry.result)
    if budget:
        slug += f"-budget-{budget}" + f"-renderer-{entry.render_version}" * (entry.render_version > 1)
        slug += f"-recipe-{entry.recipe_version}" * (entry.recipe_version > 1)
        title += f", equal budget of {budget:,} samples"
        if entry.recipe_version < RECIPE_VERSION:
            title += f" (renderer {entry.render_version}, earlier recipe)"
    return Board(slug, title, entry.result, budget, sections)


def _rank_entries(members: list[StoredEntry], weights: np.ndarray) -> list[Row]:
    """`members` are sorted by decreasing score."""
    rows, draws = {}, {}
    for stored in members:
        entry = stored.entry
        draws[entry.name] = bootstrap.compute_weighted_miou(weights, entry.result.scored_counts)
        score = Estimate(entry.result.miou, *bootstrap.compute_interval(draws[entry.name]))
        rows[entry.name] = Row(entry.name, entry, stored.status, stored.local, score)
    unpaired = {_get_model_key(row): row for row in rows.values() if not row.entry.result.refine}
    for name, row in list(rows.items()):
        if row.entry.result.refine and (one_pass := unpaired.pop(_get_model_key(row), None)):
            rows[name] = replace(row, name=one_pass.name, one_pass=rows.pop(one_pass.name))
    scores = [format_percent(row.score.miou) for row in rows.values()]
    ranked = [replace(row, rank=scores.index(format_percent(row.score.miou)) + 1) for row in rows.values()]
    is_tied = bootstrap.find_ties(np.array([draws[name] for name in rows]))
    np.fill_diagonal(is_tied, False)
    return [
        replace(row, tied_with=[ranked[index] for index in np.flatnonzero(ties)])
        for row, ties in zip(ranked, is_tied, strict=True)
    ]


def _get_model_key(row: Row) -> tuple[str, str, bool]:
    """The status is part of the key, so that a submission cannot pair with a reproduced row."""
    return row.entry.result.weights_sha256 or row.name, row.status, row.local


def _format_title(result: Result) -> str:
    benchmark = DATASETS.get(result.dataset)
    parts = (
        result.dataset,
        result.split != "test" and f"{result.split} split",
        not (benchmark and benchmark.schema == result.schema) and f"{result.schema} schema",
        result.partial and f"{result.samples:,}-frame subset",
    )
    return ", ".join(part for part in parts if isinstance(part, str))
