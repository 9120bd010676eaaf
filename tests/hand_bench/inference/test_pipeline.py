import math

import cv2
import numpy as np
import pytest
import torch

from hand_bench import HandBenchError, get_schema
from hand_bench.backends.adapter import as_model
from hand_bench.backends.wrappers import ExternalModel
from hand_bench.inference.model_interface import DETECTOR, ESTIMATOR, JOINT_HEAD, SEGMENTER, Model
from hand_bench.inference.pipeline import Pipeline

FINGER = get_schema("finger")
# An upright open hand in units of its length: the wrist, then each finger from its base to its tip.
JOINTS = np.array(
    [(0, 0.5), *((x * (0.5 - y), y) for x in (0.45, 0.2, 0.05, -0.1, -0.3) for y in (0, -0.2, -0.35, -0.5))]
)


class ColourSegmenter(ExternalModel):
    resolution, crop_side = 64, 48


@pytest.fixture
def segmenter(colour_reader):
    return ColourSegmenter(colour_reader(), FINGER, "none")


def draw_boxes(size, *corners, side=30):
    mask = np.zeros(size, np.uint8)
    for top, left in corners:
        mask[top : top + side, left : left + side] = 9
    return FINGER.palette[mask]


class MarkerReader(Model):
    """Reads a hand that is drawn as a red disc, with a yellow dot toward its fingers. It gives `JOINTS`."""

    schema, resolution, crop_side, runtime = FINGER, 288, 160, "NumPy"
    provenance = count_params = count_gflops = None
    network_names = (DETECTOR, ESTIMATOR)
    presence, index_bend = 1.0, 0.0

    def run_network(self, name, images):
        outputs = list(map({DETECTOR: self.detect, SEGMENTER: self.segment}.get(name, self.estimate), images))
        return {key: np.array([each[key] for each in outputs], np.float32) for key in outputs[0]}

    def segment(self, image):
        logits = np.zeros((len(FINGER), *image.shape[:2]))
        logits[0], logits[9] = 9, 18 * (image[..., 0] > 140)
        return {"logits": logits}

    def find_discs(self, image):
        _, labels, statistics, centers = cv2.connectedComponentsWithStats(
            (image[..., 0] > 140).view(np.uint8)
        )
        for label in np.flatnonzero(statistics[1:, 4] > 30) + 1:
            dot = np.argwhere((labels == label) & (image[..., 1] > 140))[:, ::-1]
            direction = dot.mean(0) - centers[label] if len(dot) else (0, -1)
            length = 2 * math.sqrt(statistics[label, 4] / math.pi)
            yield centers[label] + 0.5, length, math.atan2(direction[0], -direction[1]), labels == label

    def detect(self, image):
        maps = np.full((6, image.shape[0] // 8, image.shape[1] // 8), -9.0)
        for center, length, angle, _ in self.find_discs(image):
            cell, size = (center // 8).astype(int), 1.45 * length
            offset = 4 * (center - 8 * (cell + 0.5)) / size
            maps[:, cell[1], cell[0]] = 3, *offset, math.log(size / 64), math.sin(angle), -math.cos(angle)
        return {"roi_maps": maps, "person_logits": np.where(image[None, 2::4, 2::4, 2] > 190, 4, -1)}

    def estimate(self, crop):
        half, absent = len(crop) / 2, (np.zeros(2), 9, 0, np.zeros(crop.shape[:2], bool))
        center, length, angle, pixels = min(
            self.find_discs(crop), key=lambda disc: math.dist(disc[0], (half, half)), default=absent
        )
        joints = np.column_stack([(transform_joints(center, length, angle) - half) / half, np.zeros(21)])
        joints[8, 2] = self.index_bend * length / half
        joints[7, 2] = -joints[8, 2]
        logits = np.zeros((9, 80, 80))
        logits[0], logits[8] = 4, 8 * cv2.resize(pixels.astype(np.float32), (80, 80))
        flags = {"presence": self.presence * pixels.any(), "right": 0.9, "facing": 0.2}
        return {"joints": joints, "visibility": np.ones(21), "mask_logits": logits, **flags}


def transform_joints(center, length, angle):
    return (
        JOINTS * length @ [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]] + center
    )


def draw_markers(*hands, size=(240, 400)):
    image = np.zeros((*size, 3), np.uint8)
    for (x, y), length, angle in hands:
        dot = x + 0.3 * length * math.sin(angle), y - 0.3 * length * math.cos(angle)
        for point, radius, colour in (((x, y), length / 2, (255, 0, 0)), (dot, length / 8, (255, 255, 0))):
            cv2.circle(
                image, [round(16 * (value - 0.5)) for value in point], round(16 * radius), colour, -1, shift=4
            )
    return image


def track(model, frames, **options):
    return list(Pipeline(model).track(((None, frame) for frame in frames), **options))


def test_each_pass_is_one_batch_and_equals_single_images(segmenter):
    images = [
        draw_boxes((200, 200), (20, 30)),
        draw_boxes((300, 300)),
        draw_boxes((220, 220), (20, 30), (150, 160)),
    ]
    expected = [Pipeline(segmenter).predict_masks([image])[0] for image in images]
    batches, pipeline = [], Pipeline(segmenter)
    segmenter.module.register_forward_hook(lambda module, inputs, output: batches.append(len(output)))
    assert all(map(np.array_equal, pipeline.predict_masks(images), expected))
    assert batches == [3, 3, 6]
    assert pipeline.passes == {(SEGMENTER, (64, 64)): 3, (SEGMENTER, (48, 48)): 9}


def test_input_size_is_limited_only_outside_the_benchmark(colour_reader):
    model = as_model(colour_reader(), "finger", "none")
    assert Pipeline(model).get_input_size((3000, 4000)) == (560, 736)
    assert Pipeline(model).get_input_size((480, 640)) == (480, 640)
    assert Pipeline(model, benchmark=True).get_input_size((3000, 4000)) == (3000, 4000)


def test_schema_is_merged_or_rejected(segmenter):
    image = draw_boxes((64, 64), (10, 10))
    masks = [
        Pipeline(segmenter, refine=False, schema=name).predict_masks([image])[0]
        for name in ("finger", "sides")
    ]
    assert np.array_equal(FINGER.merge(masks[0], "sides"), masks[1])
    assert set(
        np.unique(Pipeline(MarkerReader(), schema="sides").predict_masks([draw_markers(((99, 99), 80, 0))]))
    ) == {0, 2}
    with pytest.raises(HandBenchError, match="does not merge"):
        Pipeline(segmenter, schema="parts")


def test_module_that_caches_a_tensor_can_be_trained_afterwards():
    class Caching(torch.nn.Conv2d):
        ramp = None

        def forward(self, x):
            self.ramp = torch.linspace(0, 1, x.shape[3]) if self.ramp is None else self.ramp
            return super().forward(x) * self.ramp

    module = Caching(3, 2, 1)
    Pipeline(as_model(module, "hand", "none")).parse([np.zeros((8, 8, 3), np.uint8)])
    module(torch.ones(1, 3, 8, 8)).sum().backward()
    assert module.weight.grad.any()


@pytest.mark.parametrize("networks", [(DETECTOR, ESTIMATOR), (SEGMENTER, JOINT_HEAD)])
@pytest.mark.parametrize(("angle", "mirrored"), [(0, False), (0.7, True), (2.5, False), (-1.9, True)])
def test_joints_mask_and_alpha_are_in_image_coordinates(networks, angle, mirrored):
    model, image = MarkerReader(), draw_markers(((130, 110), 90, angle))
    model.network_names, expected = networks, transform_joints((130, 110), 90, angle)
    if mirrored:
        image, expected = image[:, ::-1].copy(), expected * (-1, 1) + (400, 0)
    (result,) = Pipeline(model, mirrored=mirrored).parse([image])
    (hand,) = result.hands
    assert (hand.joints.shape, hand.joints.dtype, hand.side, hand.facing) == (
        (21, 3),
        np.float32,
        "right",
        -1,
    )
    assert np.abs(hand.joints[:, :2] - expected).max() < 1.5
    assert hand.fingers["index"].tip == tuple(hand.joints[8, :2])
    assert hand.fingers["index"].base == tuple(hand.joints[5, :2])
    assert hand.fingers["index"].flexion < 1
    assert np.array_equal(hand.mask, result.mask == FINGER.names.index("right_palm"))
    assert (hand.mask != (image[..., 0] > 0)).sum() < 0.04 * hand.mask.sum()
    assert np.abs(hand.alpha - (image[..., 0] > 0)).sum() < 0.08 * hand.mask.sum()
    assert ((hand.alpha > 0.1) & (hand.alpha < 0.9)).any()


def test_person_comes_from_the_detector_and_low_presence_rejects_an_roi():
    model, image = MarkerReader(), draw_markers(((100, 100), 80, 0))
    image[100:200, 300:380, 2], model.presence = 255, 0.4
    (result,) = Pipeline(model).parse([image])
    assert not result.hands
    assert (result.mask != (image[..., 2] > 0)).mean() < 0.01


def test_joints_outside_the_image_are_not_visible():
    (result,) = Pipeline(MarkerReader()).parse([draw_markers(((100, 225), 90, 0))])
    assert result.hands[0].joints[0, 1] > 240
    assert result.hands[0].visibility[[0, 12]].tolist() == [0, 1]


@pytest.mark.parametrize("networks", [(DETECTOR, ESTIMATOR), (SEGMENTER,)])
def test_tiles_find_small_hands_and_max_hands_keeps_the_largest(networks):
    model = MarkerReader()
    model.network_names = networks
    small = [((x, y), 24, 0) for x in (200, 590, 1000, 1400) for y in (100, 600)]
    image = draw_markers(*small, ((800, 950), 300, 0), size=(1200, 1600))
    assert len(Pipeline(model).parse([image])[0].hands) == 9
    (largest,) = Pipeline(model, max_hands=1).parse([image])[0].hands
    assert largest.mask[950, 800]


def test_tracking_seldom_detects_and_low_presence_ends_a_track():
    model = MarkerReader()
    pipeline = Pipeline(model)
    stream = pipeline.track((None, draw_markers(((100 + 2 * t, 120), 90, 0.05 * t))) for t in range(31))
    assert [[hand.id for hand in next(stream).hands] for _ in range(30)] == [[1]] * 30
    assert pipeline.passes[DETECTOR, pipeline.get_input_size((240, 400))] <= 3
    assert pipeline.passes[ESTIMATOR, (160, 160)] <= 32
    model.presence = 0.1
    assert not next(stream).hands


def test_smoothing_reduces_jitter_with_little_lag():
    still = 100 + np.random.default_rng(0).normal(0, 1, 30)
    frames = [draw_markers(((x, 120), 90, 0)) for x in (*still, *range(100, 340, 12))]
    raw, smoothed = (
        np.array([result.hands[0].joints[0, 0] for result in track(MarkerReader(), frames, smooth=smooth)])
        for smooth in (False, True)
    )
    assert np.diff(smoothed[:30]).std() < 0.5 * np.diff(raw[:30]).std()
    assert np.abs(smoothed - raw).max() < 4


def test_raised_ignores_two_frame_errors_but_follows_the_finger():
    model = MarkerReader()

    def generate_frames():
        for state in "SSSCCSSSCSSSCCCCCC":
            model.index_bend = 0.3 * (state == "C")
            yield draw_markers(((100, 120), 90, 0))

    states = ["index" in result.hands[0].raised for result in track(model, generate_frames())]
    assert states[:12] == [True] * 12
    assert states[-3:] == [False] * 3


@pytest.mark.parametrize("gap", [0, 30])
def test_ids_survive_crossing(gap):
    frames = [draw_markers(((60 + t, 110), 80, 0), ((340 - t, 110 + gap), 80, 0)) for t in range(0, 280, 12)]
    first, *_, last = (
        [hand.id for hand in sorted(result.hands, key=lambda hand: hand.box)]
        for result in track(MarkerReader(), frames)
    )
    assert sorted(first) == [1, 2]
    assert last == first[::-1]
