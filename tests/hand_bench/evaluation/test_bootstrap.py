import numpy as np
import pytest

from hand_bench import ConfusionMatrix
from hand_bench.evaluation import bootstrap
from hand_bench.evaluation.result import compute_image_totals


def test_frames_of_one_group_are_drawn_together():
    weights = bootstrap.draw_weights(list("aabbcc"))
    assert (weights[:, ::2] == weights[:, 1::2]).all()
    assert (weights.sum(1) == 6).all()
    assert set(weights[:, 0]) == {0, 1, 2, 3}


def test_resample_scores_as_the_confusion_matrix_of_its_images():
    matrices = np.random.default_rng(0).integers(50, size=(5, 4, 4))
    matrices[1:, 3] = matrices[1:, :, 3] = 0  # undefined unless the first image is drawn
    weights = bootstrap.draw_weights(list("abcde"))[:20]
    expected = [ConfusionMatrix.from_counts(np.tensordot(row, matrices, 1)).miou for row in weights]
    counts = np.array([compute_image_totals(matrix) for matrix in matrices])
    assert bootstrap.compute_weighted_miou(weights, counts) == pytest.approx(expected)


def test_single_class_interval_matches_normal_approximation():
    hits = np.random.default_rng(0).integers(101, size=400)
    counts = np.stack([hits, np.full(400, 100), hits], 1)[..., None]
    draws = bootstrap.compute_weighted_miou(bootstrap.draw_weights(list(map(str, range(400)))), counts)
    margin = 1.96 * hits.std() / 20
    assert bootstrap.compute_interval(100 * draws) == pytest.approx(
        (hits.mean() - margin, hits.mean() + margin), abs=0.3
    )


def test_ties_use_paired_resamples():
    noise = np.random.default_rng(0).normal(size=(2, 1000))
    tied = bootstrap.find_ties(np.array([noise[0], noise[0] + 0.01, noise[1]]))
    assert tied.tolist() == [[True, False, True], [False, True, True], [True, True, True]]
