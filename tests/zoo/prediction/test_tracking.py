import itertools
import math
import weakref

import cv2
import numpy as np
import pytest

import zoo
from hand_bench import get_schema
from hand_bench.render import render_scene
from zoo.prediction.blur import hide_hands

FINGER = get_schema("finger")
SIZE = (160, 400)


@pytest.fixture
def frame(draw_hand):
    """Draws a frame with a hand at each of these distances from the left."""

    def draw(*positions, side="right", size=SIZE):
        mask = np.zeros(size, np.uint8)
        for x in positions:
            draw_hand(mask, (x, 100), side)
        return FINGER.palette[mask]

    return draw


def get_position(hand):
    return hand.box[1] // SIZE[0], hand.box[0]


def list_ids(results):
    return [[hand.id for hand in sorted(result.hands, key=get_position)] for result in results]


@pytest.mark.parametrize("refine", [True, False])
def test_two_right_hands_keep_their_ids_and_a_later_one_is_found(hand_reader, frame, refine):
    frames = [frame(100 + 3 * t) for t in range(4)] + [frame(112 + 3 * t, 320 - 3 * t) for t in range(8)]
    found = list_ids(zoo.HandParser(hand_reader, refine=refine).track(frames))
    assert found[:4] == [[1]] * 4
    assert found[-5:] == [[1, 2]] * 5


def test_fast_hand_is_kept_whole(hand_reader, frame):
    frames = [frame(x) for x in (50, 50, 100, 160, 160, 110)]
    for image, result in zip(frames, zoo.HandParser(hand_reader).track(frames), strict=True):
        (hand,) = result.hands
        assert hand.id == 1
        assert hand.mask[image.any(2)].mean() > 0.7
        assert np.abs(np.array(hand.box[::2]) - np.flatnonzero(image.any((0, 2)))[[0, -1]]).max() <= 3


def test_side_changes_only_after_many_contrary_frames(hand_reader, frame):
    def frames():
        for number in range(24):
            hand_reader.confused = number >= 8
            yield frame(100)

    results = list(zoo.HandParser(hand_reader).track(frames()))
    assert [result.hands[0].side for result in results[:13]] == ["right"] * 13
    assert set(np.unique(results[12].mask)) <= {0, 1, *range(8, 14)}
    assert results[-1].hands[0].side == "left"


@pytest.mark.parametrize(("gap", "expected"), [(4, 1), (25, 2)])
def test_id_survives_a_short_gap_only(hand_reader, frame, gap, expected):
    frames = [frame(100)] * 2 + [frame()] * gap + [frame(110)]
    assert list_ids(zoo.HandParser(hand_reader).track(frames)) == [[1]] * 2 + [[]] * gap + [[expected]]


def test_steady_scene_needs_one_crop_a_frame_and_holds_no_frames(hand_reader, frame):
    parser = zoo.HandParser(hand_reader)
    stream = parser.track(itertools.repeat(frame(100)))
    first = next(stream)
    held = weakref.ref(first.image), weakref.ref(first.mask)
    del first
    assert len(list(itertools.islice(stream, 29))) == 29
    assert parser.pipeline.passes["segmenter", SIZE] == 2
    assert parser.pipeline.passes["segmenter", (96, 96)] < 40
    assert [each() for each in held] == [None, None]


def test_stream_may_change_its_size(hand_reader, frame):
    results = list(zoo.HandParser(hand_reader).track([frame(300), frame(60, size=(150, 120))]))
    assert [(result.mask.shape, len(result.hands)) for result in results] == [(SIZE, 1), ((150, 120), 1)]


def test_blur_has_a_margin_and_lasts_through_a_loss(hand_reader, frame):
    stripes = np.zeros((*SIZE, 3), np.uint8)
    stripes[:, ::2] = 40
    hand = np.where(frame(100).any(2, keepdims=True), frame(100), stripes)
    frames = [stripes] * 2 + [hand] + [stripes] * 24
    hidden = [np.asarray(each, int) for _, each in hide_hands(zoo.HandParser(hand_reader).track(frames))]
    assert len(hidden) == len(frames)
    for image in hidden[:15]:
        assert np.abs(np.diff(image[60:130, 66:145], axis=1)).max() < 8
        assert np.array_equal(image[:, 250:], stripes[:, 250:])
    assert np.array_equal(hidden[-1], stripes)


def test_other_hand_does_not_inherit_the_side_of_one_that_left(hand_reader, frame):
    frames = [frame(100)] * 13 + [frame()] * 14 + [frame(100, side="left")]
    *_, last = zoo.HandParser(hand_reader).track(frames)
    assert [hand.side for hand in last.hands] == ["left"]


def test_low_score_hand_is_listed_only_with_search_always(hand_reader, frame, monkeypatch):
    read = hand_reader.coarse_logits

    def compute_uncertain_logits(images):
        logits = read(images)
        logits[:, 1] = logits[:, 2:].logsumexp(1) - 1
        return logits

    monkeypatch.setattr(hand_reader, "coarse_logits", compute_uncertain_logits)
    parser = zoo.HandParser(hand_reader)
    *_, last = parser.track([frame(100)] * 4)
    assert not last.hands
    assert last.mask.max() <= 1
    assert next(parser.track([frame(100)], search_always=True)).hands[0].mask[100, 100]


@pytest.mark.parametrize("refine", [True, False])
def test_ten_hands_keep_their_ids(hand_reader, frame, refine):
    crowd = np.vstack([frame(*range(80, 750, 150), size=(160, 760))] * 2)
    first, second = list_ids(zoo.HandParser(hand_reader, refine=refine).track([crowd] * 2))
    assert sorted(first) == list(range(1, 11))
    assert second == first


@pytest.mark.parametrize("refine", [True, False])
def test_ids_survive_two_left_hands_crossing(hand_reader, frame, refine):
    frames = [frame(70 + shift, 330 - shift, side="left") for shift in range(0, 260, 12)]
    first, *_, last = list_ids(zoo.HandParser(hand_reader, refine=refine).track(frames))
    assert sorted(first) == [1, 2]
    assert last == first[::-1]


@pytest.mark.parametrize("name", ["fingerseg", "fasthand"])
def test_shipped_weights_follow_a_rendered_hand(name, require_weights):
    require_weights(name)
    scene = render_scene(0, split="val", version=2)
    transforms = [
        cv2.getRotationMatrix2D((160, 160), t, 1) + np.array([[0, 0, 2 * t], [0, 0, 0]]) for t in range(16)
    ]
    frames = [
        cv2.warpAffine(scene.image, each, (320, 320), borderMode=cv2.BORDER_REPLICATE) for each in transforms
    ]
    index = np.bincount(scene.instances.ravel())[1:].argmax()
    states = set()
    for transform, result in zip(transforms, zoo.HandParser(name).track(frames), strict=True):
        expected = (
            cv2.warpAffine(scene.instances, transform, (320, 320), flags=cv2.INTER_NEAREST) == index + 1
        )
        hand = result.hands[0]
        assert (hand.mask & expected).sum() / (hand.mask | expected).sum() > 0.7
        tip = transform @ [*scene.joints[index, 8, :2], 1]
        assert math.dist(hand.fingers["index"].tip, tip) < 0.12 * np.ptp(np.argwhere(expected), 0).max()
        states.add((hand.id, hand.side, "index" in hand.raised))
    assert [state[1:] for state in states] == [(("left", "right")[index % 2], True)]
