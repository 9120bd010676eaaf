"""Truth at labelled points."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

from hand_bench import HandBenchError, Result, evaluate, get_schema, score
from hand_bench.data.splits import SplitInfo
from hand_bench.evaluation import bootstrap
from hand_bench.evaluation.comparable import find_incomparability_reason
from hand_bench.evaluation.summary import print_result

THUMB, INDEX, RING = (get_schema("sideless").names.index(name) for name in ("thumb", "index", "ring"))
TRUTH = np.full((900, 900), 255, np.uint8)
TRUTH[100, 100], TRUTH[200, 700], TRUTH[800, [50, 400, 800]] = THUMB, INDEX, 0
PERFECT = np.where(TRUTH == 255, RING, TRUTH).astype(np.uint8)


@pytest.fixture
def points(make_dataset):
    dataset = make_dataset({f"frame{i}": TRUTH for i in range(4)}, "sideless")
    dataset.info.description = dataclasses.replace(SplitInfo.of(dataset), at_points=True).to_description()
    return dataset


def test_each_point_counts_once_and_nothing_else_does(points):
    result = evaluate(lambda image: PERFECT, points)
    assert result.at_points
    assert (result.miou, np.sum(result.confusion)) == (1, 4 * 5)


@pytest.mark.parametrize(("label", "expected"), [(INDEX, 1 / 5 / 3), (RING, 0), (0, 3 / 5 / 3)])
def test_one_label_everywhere_scores_badly(points, label, expected):
    assert evaluate(lambda image: np.full_like(TRUTH, label), points).miou == pytest.approx(expected)


def test_prediction_of_class_without_points_is_one_miss(points):
    predictions = [PERFECT.copy() for _ in range(4)]
    predictions[0][200, 700] = RING
    result = evaluate(lambda image: predictions.pop(), points)
    assert result.miou == pytest.approx((1 + 1 + 3 / 4) / 3)
    assert result.per_class[RING].iou is None
    assert bootstrap.compute_weighted_miou(np.ones(4), result.scored_counts) == pytest.approx(result.miou)
    with pytest.raises(HandBenchError, match="was it edited"):
        Result.from_dict(result.to_dict() | {"at_points": False})


def test_points_are_never_shown_or_ranked_as_miou(points, make_dataset, capsys, tmp_path):
    result = evaluate(
        lambda image: PERFECT, points, save_predictions=tmp_path / "masks", worst=tmp_path / "w.png"
    )
    print_result(score(tmp_path / "masks", points))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "scored at 20 labelled points" in lines[0]
    assert "point score 100.00 [100.00, 100.00]" in lines
    assert [line for line in lines if "mIoU" in line] == [
        "Scores at points cannot be compared with mIoU on full masks."
    ]
    as_masks = evaluate(
        lambda image: PERFECT, make_dataset({f"frame{i}": TRUTH for i in range(4)}, "sideless")
    )
    assert "labelled points" in find_incomparability_reason(result, as_masks)
    with Image.open(tmp_path / "w.png") as sheet:  # single pixels are drawn large enough to see
        assert (np.asarray(sheet) == (60, 220, 90)).all(2).sum() > 20 * 30
