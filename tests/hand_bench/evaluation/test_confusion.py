import tracemalloc

import numpy as np
import pytest
import torch
from sklearn import metrics

from hand_bench import ConfusionMatrix, HandBenchError


def counted(classes, truth, prediction):
    matrix = ConfusionMatrix(classes)
    matrix.update(truth=np.array(truth), prediction=np.array(prediction))
    return matrix


def test_class_in_neither_mask_is_undefined():
    matrix = counted(3, [0, 1, 1, 0], [0, 1, 1, 0])
    np.testing.assert_equal(matrix.iou, [1, 1, np.nan])
    assert matrix.miou == 1


def test_absent_class_is_excluded_from_the_mean():
    matrix = counted(3, [0, 1, 1, 0], [0, 1, 1, 1])
    assert (matrix.miou, matrix.mean_accuracy) == pytest.approx((7 / 12, 0.75))


def test_ignored_pixels_are_not_counted():
    matrix = counted(2, [0, 1, 255], [0, 1, 1])
    assert (matrix.miou, matrix.counts.sum()) == (1, 2)


def test_false_positives_on_background_count():
    assert counted(2, [0, 0, 1, 1], [1, 1, 1, 1]).iou[1] == 0.5


def test_scores_do_not_depend_on_batching():
    truth, prediction = np.array([[1, 1, 1, 0], [1, 0, 0, 0]]), np.array([[1, 1, 1, 0], [0, 0, 0, 0]])
    one_by_one = ConfusionMatrix(2)
    for row in range(2):
        one_by_one.update(truth=torch.tensor(truth[row]), prediction=torch.tensor(prediction[row]))
    assert one_by_one.miou == counted(2, truth, prediction).miou == pytest.approx(0.775)


def test_uint8_ids_do_not_wrap():
    ids = np.array([8], np.uint8)
    assert np.argwhere(counted(33, ids, ids).counts).tolist() == [[8, 8]]


def test_no_id_is_shifted():
    assert counted(3, [0, 1, 2], [0, 1, 2]).iou.tolist() == [1, 1, 1]


def test_counts_are_exact_past_float32():
    ids = np.zeros((4097, 4097), np.uint8)
    assert counted(2, ids, ids).counts[0, 0] == 4097**2


@pytest.mark.parametrize(
    ("truth", "prediction", "message"),
    [
        ([0], [2], "frame 7: the prediction holds id 2"),
        ([0], [-1], "the prediction holds id -1"),
        ([0], [255], "the prediction holds id 255"),
        ([2], [0], "the truth holds id 2"),
        ([0], [0.5], "not class ids"),
        ([0, 0], [0], "shape"),
    ],
)
def test_invalid_ids_raise_and_add_no_counts(truth, prediction, message):
    matrix = ConfusionMatrix(2)
    with pytest.raises(HandBenchError, match=message):
        matrix.update(truth=truth, prediction=prediction, name="frame 7")
    assert not matrix.counts.any()


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    classes, run = rng.integers(2, 40), (1, 17)[seed % 2]
    truth = (
        rng.choice([*range(classes), 255], 60).repeat(run).astype((np.uint8, np.int64, np.int16)[seed % 3])
    )
    prediction = np.roll(rng.integers(0, classes, 60).repeat(run), 3)
    prediction = np.where((rng.random(60).repeat(run) < 0.6) & (truth != 255), truth, prediction)
    matrix, kept = counted(classes, truth, prediction), truth != 255
    pair = truth[kept], prediction[kept]
    assert np.array_equal(matrix.counts, metrics.confusion_matrix(*pair, labels=range(classes)))
    assert matrix.miou == pytest.approx(metrics.jaccard_score(*pair, average="macro"))
    assert matrix.mean_accuracy == pytest.approx(metrics.balanced_accuracy_score(*pair))
    assert matrix.pixel_accuracy == pytest.approx(metrics.accuracy_score(*pair))


def test_large_noisy_pair_is_counted_in_little_memory():
    rng = np.random.default_rng(0)
    truth, prediction = rng.integers(0, 14, (2, 3000, 3000), np.uint8)
    tracemalloc.start()
    counts = ConfusionMatrix(14).count(truth=truth, prediction=prediction)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counts.trace() == (truth == prediction).sum()
    assert counts.sum() == truth.size
    assert peak < 4 * truth.size
