import math

import numpy as np
import pytest

from hand_bench import HandBenchError, Result, evaluate, get_schema, score
from hand_bench.evaluation.confusion import count_boundary_pixels

HAND_IDS = get_schema("finger").hand_ids


def find_boundary_region(mask):
    """Cheng et al.'s G_d ∩ G: the pixels of `mask` within d of a pixel outside it."""
    distance = max(1, round(0.02 * math.hypot(*mask.shape)))
    padded, region = np.pad(mask, distance), np.zeros_like(mask)
    for row, column in np.argwhere(mask):
        region[row, column] = not padded[
            row : row + 2 * distance + 1, column : column + 2 * distance + 1
        ].all()
    return region


def count_directly(truth, prediction):
    regions = [[find_boundary_region(mask == label) for label in HAND_IDS] for mask in (truth, prediction)]
    return np.array([np.logical_and(*regions).sum((1, 2)), np.logical_or(*regions).sum((1, 2))])


@pytest.mark.parametrize("size", [(64, 64), (90, 140), (12, 200), (9, 9)])
@pytest.mark.parametrize("seed", range(3))
def test_counts_equal_the_definition(blocks, size, seed):
    truth = blocks(seed, size)
    truth[: size[0] // 2, : size[1] // 4] = 13  # touches the image's edge
    prediction = np.where(blocks(seed + 9, size) > 9, 5, np.roll(truth, (1, 2), (0, 1))).astype(np.uint8)
    assert np.array_equal(
        count_boundary_pixels(truth, prediction, HAND_IDS), count_directly(truth, prediction)
    )


def test_ignored_pixels_and_empty_frames_cost_nothing():
    truth, prediction = np.full((2, 60, 60), 4, np.uint8)
    truth[20:40] = 255
    intersections, unions = count_boundary_pixels(truth, prediction, HAND_IDS)
    assert intersections.sum() == unions.sum() > 0
    assert not count_boundary_pixels(0 * truth, 0 * truth, HAND_IDS).any()


def test_result_holds_the_mean_over_hand_classes(blocks, make_dataset, tmp_path):
    masks = {f"frame{i}": blocks(i) for i in range(3)}
    predictions = [np.roll(mask, 1, 0) for mask in masks.values()]
    intersections, unions = sum(map(count_directly, masks.values(), predictions))
    dataset = make_dataset(masks)
    result = evaluate(lambda image: predictions.pop(0), dataset, save_predictions=tmp_path)
    assert result.boundary_iou == pytest.approx(np.mean(intersections[unions > 0] / unions[unions > 0]))
    assert result.boundary_iou < result.hand_miou
    assert score(tmp_path, dataset, boundary=True).boundary_iou == result.boundary_iou
    assert score(tmp_path, dataset).boundary_iou is None
    with pytest.raises(HandBenchError, match="was it edited"):
        Result.from_dict(result.to_dict() | {"boundary_iou": 0.99})
