"""The rule for which results rank together, on a board or in a report."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hand_bench.evaluation.result import Result


class ScoredSplit(NamedTuple):
    """What a result was scored against."""

    dataset: str
    dataset_version: int
    split: str
    schema: str
    at_points: bool
    samples: int
    partial: bool
    digest: str


_DIFFERENCES = {
    "dataset": "their datasets differ ({} and {})",
    "dataset_version": "the dataset's versions differ ({} and {})",
    "split": "their splits differ ({} and {})",
    "schema": "their schemas differ ({} and {})",
    "at_points": "one is scored at labelled points and the other on full masks",
    "samples": "they were scored on different numbers of samples ({:,} and {:,})",
    "partial": "one covers a whole split and the other a part of one",
    "digest": "their sample ids or ground-truth masks differ",
}


def get_scored_split(result: Result) -> ScoredSplit:
    """Results rank together only if this is equal. A corruption makes a split of its own."""
    corruption = f" with corruption {result.corruption} v{result.corruption_version}"
    split = ScoredSplit(*(getattr(result, name) for name in ScoredSplit._fields))
    return split._replace(split=result.split + corruption) if result.corruption else split


def find_incomparability_reason(first: Result, second: Result) -> str | None:
    """The reason that two results do not rank together, or None if they do."""
    for field, one, other in zip(
        ScoredSplit._fields, get_scored_split(first), get_scored_split(second), strict=True
    ):
        if one != other:
            return _DIFFERENCES[field].format(one, other)
    if [row.name for row in first.per_class] != [row.name for row in second.per_class]:
        return "their schemas have one name but different classes"
    # `score` never reads the images, so its results rank with any copy of them.
    if first.image_digest and second.image_digest and first.image_digest != second.image_digest:
        return "their masks are the same, but their images differ"
    return None


def partition_results(
    results: Sequence[Result], trusted: Collection[int] = ()
) -> dict[tuple[ScoredSplit, str | None], list[int]]:
    """The indices of the results that rank together, by scored split and image digest.

    A result from `score` has no image digest. It joins the only known copy of the images or, if there are
    several, the copy of the results whose indices are in `trusted`.
    """
    by_split, partition = defaultdict(list), defaultdict(list)
    for index, result in enumerate(results):
        by_split[get_scored_split(result)].append(index)
    for split, indices in by_split.items():
        digests = {results[index].image_digest for index in indices} - {None}
        if len(digests) > 1:
            digests = {results[index].image_digest for index in indices if index in trusted}
        default_digest = digests.pop() if len(digests) == 1 else None
        for index in indices:
            partition[split, results[index].image_digest or default_digest].append(index)
    return dict(partition)
