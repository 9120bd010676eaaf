"""The bootstrap over frame groups: how much a score depends on which scenes are in the split."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hand_bench.data.sample_ids import get_frame_id

if TYPE_CHECKING:
    from hand_bench.evaluation.result import Result

RESAMPLES = 1000
TAIL = 0.025
SINGLE_GROUP_BLOCKS = 10


class Estimate(NamedTuple):
    """A score, or a difference of scores, and its 95% interval, as fractions."""

    miou: float
    low: float
    high: float


def get_groups(results: Sequence["Result"]) -> np.ndarray:
    """Each image's group, for results on one split. If none stores groups, a frame and its mirror are one."""
    stored = [result.groups for result in results if result.groups]
    if stored:
        return np.array(min(stored, key=lambda groups: len(set(groups))))
    return np.array([get_frame_id(sample_id) for sample_id in results[0].per_image.ids])


def draw_weights(groups: Sequence[object] | np.ndarray) -> np.ndarray:
    """Resamples x images: how often each image is drawn. The images of a group are drawn together."""
    indices = np.unique(np.asarray(groups), return_inverse=True)[1]
    if not indices.any():  # one group would give an interval of zero width, so blocks of it are resampled
        indices = np.arange(len(indices)) * min(SINGLE_GROUP_BLOCKS, len(indices)) // len(indices)
    count = indices.max() + 1
    # RandomState's stream is frozen, so the committed table does not change with numpy's version.
    draws = np.random.RandomState(0).randint(count, size=(RESAMPLES, count), dtype=np.int32)
    return np.array([np.bincount(row, minlength=count)[indices] for row in draws], np.float64)


def compute_weighted_miou(weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The mIoU under each row of `weights`, given images x (hits, true, predicted) x classes."""
    hits, true, predicted = counts.transpose(1, 0, 2).astype(np.float64)
    # Sums of integers are exact in float64, in any order.
    hits, union = weights @ hits, weights @ (true + predicted - hits)
    return (hits / np.maximum(union, 1)).sum(-1) / np.maximum((union > 0).sum(-1), 1)


def compute_interval(draws: np.ndarray) -> tuple[float, float]:
    """The range of the middle 95% of `draws`."""
    low, high = np.quantile(draws, [TAIL, 1 - TAIL])
    return float(low), float(high)


def estimate_miou(counts: np.ndarray, weights: np.ndarray) -> Estimate:
    """The mIoU of some images with its interval, given their counts and `draw_weights`."""
    miou = float(compute_weighted_miou(np.ones(len(counts)), counts))
    return Estimate(miou, *compute_interval(compute_weighted_miou(weights, counts)))


def estimate_difference(result: "Result", baseline: "Result", weights: np.ndarray) -> Estimate:
    """The score of `result` minus that of `baseline`, paired over the same resamples."""
    draws = [compute_weighted_miou(weights, each.scored_counts) for each in (result, baseline)]
    return Estimate(result.miou - baseline.miou, *compute_interval(draws[0] - draws[1]))


def estimate_drops(result: "Result") -> dict[str, Estimate]:
    """The paired loss of score under each corruption in `result.corrupted`."""
    weights = draw_weights(get_groups([result, *result.corrupted]))
    return {str(each.corruption): estimate_difference(result, each, weights) for each in result.corrupted}


def find_ties(draws: np.ndarray) -> np.ndarray:
    """Results x results: whether two are tied, as neither wins 97.5% of their shared resamples."""
    wins = np.array([(row > draws).mean(1) >= 1 - TAIL for row in draws])
    return ~(wins | wins.T)
