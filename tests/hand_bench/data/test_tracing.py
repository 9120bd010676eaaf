import cv2
import numpy as np
import pytest

from hand_bench import ConfusionMatrix, get_schema, read_mask
from hand_bench.data.labelme.drawing import draw_shapes
from hand_bench.data.labelme.labels import LabelMatcher
from hand_bench.data.labelme.tracing import trace_polygons

FINGER = get_schema("finger")


def trace_and_draw(mask):
    shapes = trace_polygons(mask, FINGER)
    assert all(shape.points[0] not in shape.points[1:] for shape in shapes)
    return draw_shapes(shapes, mask.shape, LabelMatcher(FINGER))


def compute_min_iou(mask):
    matrix = ConfusionMatrix(len(FINGER))
    matrix.update(truth=mask, prediction=trace_and_draw(mask))
    return np.nanmin(matrix.iou)


def test_holes_and_islands_of_any_class_survive():
    mask = np.zeros((40, 40), np.uint8)
    for inset, class_id in enumerate([1, 0, 4, 3, 1, 9, 2, 1, 0]):
        mask[1 + 2 * inset : 39 - 2 * inset, 1 + 2 * inset : 39 - 2 * inset] = class_id
    assert compute_min_iou(mask) >= 0.95


def test_fingers_one_pixel_wide_survive():
    mask = np.ones((20, 20), np.uint8)
    mask[3, 2:18], mask[5:18, 2], mask[19, 19] = 4, 5, 6
    mask[range(6, 16), range(6, 16)] = 7
    assert np.array_equal(trace_and_draw(mask)[mask > 1], mask[mask > 1])


def test_empty_mask_has_no_shapes():
    assert trace_polygons(np.zeros((8, 8), np.uint8), FINGER) == []


def test_smooth_region_has_few_points_and_loses_its_specks():
    y, x = np.ogrid[:480, :640]
    mask = ((x - 320) ** 2 + (y - 240) ** 2 < 150**2).astype(np.uint8)
    mask[5, 5] = 1
    (shape,) = trace_polygons(mask, FINGER)
    assert len(shape.points) <= 14
    assert compute_min_iou(mask) >= 0.95


@pytest.mark.parametrize("seed", range(4))
def test_noise_survives(seed):
    mask = np.random.default_rng(seed).integers(0, 3 + seed, (24, 24), np.uint8)
    assert compute_min_iou(mask) >= 0.95


def test_small_hand_is_kept_beside_large_one():
    mask = np.zeros((200, 200), np.uint8)
    mask[10:190, 10:150] = mask[20:32, 170:174] = 4
    assert np.array_equal(trace_and_draw(mask), mask)


def test_no_vertex_can_be_removed():
    mask = np.zeros((120, 160), np.uint8)
    cv2.ellipse(mask, (80, 90), (35, 25), 0, 0, 360, 2, -1)
    for class_id, tip in enumerate([(25, 60), (60, 10), (82, 5), (105, 12)], 3):
        cv2.line(mask, (42 + 6 * class_id + 10 * (class_id - 3), 75), tip, class_id, 13)
    shapes = trace_polygons(mask, FINGER)
    assert compute_min_iou(mask) >= 0.95 and max(len(shape.points) for shape in shapes) <= 16
    for index, shape in enumerate(shapes):
        for vertex in range(len(shape.points)):
            reduced = shape.model_copy(update={"points": shape.points[:vertex] + shape.points[vertex + 1 :]})
            matrix = ConfusionMatrix(len(FINGER))
            drawn = draw_shapes(
                [*shapes[:index], reduced, *shapes[index + 1 :]], mask.shape, LabelMatcher(FINGER)
            )
            matrix.update(truth=mask, prediction=drawn)
            assert np.nanmin(matrix.iou) < 0.95


def test_real_masks_survive(samples):
    for path in sorted((samples / "data/rhd/RHD_published_v2/training/mask").glob("*.png"))[:4]:
        assert compute_min_iou(get_schema("parts").merge(read_mask(path), FINGER)) >= 0.95
