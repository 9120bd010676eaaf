"""Several results on one split, each with its interval, its paired difference and its paired drops."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from hand_bench.errors import HandBenchError
from hand_bench.evaluation import bootstrap
from hand_bench.evaluation.bootstrap import Estimate
from hand_bench.evaluation.comparable import find_incomparability_reason
from hand_bench.evaluation.result import Result


class NamedResult(NamedTuple):
    name: str
    source: str
    """The argument that it came from: a file or a model."""
    result: Result


class ReportRow(NamedTuple):
    name: str
    result: Result
    score: Estimate
    difference: Estimate | None
    """This row's score minus the first row's. None in the first row."""
    drops: dict[str, Estimate]


def compare_results(results: Sequence[NamedResult]) -> list[ReportRow]:
    """One row for each result, in the given order. All rows share the leaderboard's resamples."""
    check_comparable(results)
    weights = bootstrap.draw_weights(bootstrap.get_groups([each.result for each in results]))
    return [
        ReportRow(
            name,
            result,
            bootstrap.estimate_miou(result.scored_counts, weights),
            bootstrap.estimate_difference(result, results[0].result, weights) if index else None,
            bootstrap.estimate_drops(result) if result.corrupted else {},
        )
        for index, (name, _, result) in enumerate(results)
    ]


def attach_corrupted(results: Sequence[NamedResult]) -> list[NamedResult]:
    """Move each corrupted result into the clean result of the same weights and setting, if there are any."""
    clean = [each for each in results if not each.result.corruption]
    for _, source, result in [each for each in results if clean and each.result.corruption]:
        uncorrupted = replace(result, corruption=None)
        matches = [
            index
            for index, (_, _, other) in enumerate(clean)
            if (other.weights_sha256, other.refine) == (result.weights_sha256, result.refine)
            and (result.corruption == "turned" or other.size == result.size)  # rotation swaps the sides
            and find_incomparability_reason(other, uncorrupted) is None
        ]
        if len(matches) != 1:
            raise HandBenchError(
                f"{source} has the corruption {result.corruption}, so it does not rank with clean results. "
                f"Its drop needs one clean result of the same model and frames, got {len(matches)}."
            )
        owner = clean[matches[0]]
        merged = replace(owner.result, corrupted=[*owner.result.corrupted, result])
        clean[matches[0]] = owner._replace(result=merged)
    return clean or list(results)


def check_comparable(results: Sequence[NamedResult]) -> None:
    # Every pair is checked, since a result without an image digest agrees with two that differ.
    for first, second in itertools.combinations(results, 2):
        if reason := find_incomparability_reason(first.result, second.result):
            raise HandBenchError(
                f"{first.source} and {second.source} do not rank together: {reason}. "
                "Score both on the same frames, or report them apart."
            )
