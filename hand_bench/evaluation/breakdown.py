"""Scores for the frames that share a skin tone, a hand size or a view."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hand_bench.evaluation import bootstrap

if TYPE_CHECKING:
    from hand_bench.evaluation.result import Result

ATTRIBUTES = {"skin_tone": "Skin tone", "hand_size": "Hand size", "view": "View"}
"""The dataset columns that a score is broken down by, with their titles."""
MIN_GROUP_FRAMES = 15
"""A smaller group lacks whole classes, so its mIoU would be a mean over other classes than the rest."""
_ORDER = ("light", "small", "medium", "large", "dark")


class GroupScore(NamedTuple):
    attribute: str
    name: str
    frames: int
    score: bootstrap.Estimate | None
    """None if the group has too few frames."""


def _group_indices(values: Sequence[str]) -> Mapping[str, np.ndarray]:
    """The indices of each distinct value. Light comes before dark, and small before large."""
    names = sorted(
        set(values), key=lambda name: (_ORDER.index(name) if name in _ORDER else len(_ORDER), name)
    )
    return {name: np.flatnonzero(np.array(values) == name) for name in names}


def breakdown(result: "Result", attributes: Mapping[str, Sequence[str]] | None = None) -> list[GroupScore]:
    """The score of each group of frames. The list is empty if the dataset does not describe its frames.

    Args:
        result: What `evaluate` or `score` returned, or `Result.load` read.
        attributes: Values by column, in the order of the sorted ids, to use in place of the result's own.

    Example:
        >>> for group in breakdown(result):
        ...     print(group.attribute, group.name, group.frames, group.score)
    """
    counts, frame_groups, scores = result.scored_counts, bootstrap.get_groups([result]), []
    for attribute, values in (result.attributes if attributes is None else attributes).items():
        for name, indices in _group_indices(values).items():
            score = None
            if len(indices) >= MIN_GROUP_FRAMES:
                weights = bootstrap.draw_weights(frame_groups[indices])
                score = bootstrap.estimate_miou(counts[indices], weights)
            scores.append(GroupScore(attribute, name, len(indices), score))
    return scores
