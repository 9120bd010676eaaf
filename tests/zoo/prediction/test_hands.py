import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import zoo
from hand_bench import get_schema
from hand_bench.backends.adapter import as_model
from hand_bench.inference.anatomy import (
    Anatomy,
    compute_extension,
    compute_flexion,
    measure_fingers,
    measure_width,
)
from hand_bench.render.hands import GESTURES
from hand_bench.render.scene import render_crop
from hand_bench.schemas import FINGERS

FINGER = get_schema("finger")


@pytest.fixture(scope="module")
def parse(colour_reader):
    """Parses a mask, drawn in its colours, with a model that reads those colours back."""

    def run(mask, schema="finger", **options):
        parser = zoo.HandParser(as_model(colour_reader(schema), schema, "none"), **options)
        return parser(get_schema(schema).palette[mask])

    return run


def make_blank(size=(200, 300)):
    return np.zeros(size, np.uint8)


@pytest.mark.parametrize("scale", [1, 9])
def test_box_mask_and_fingers_are_in_image_coordinates(parse, draw_hand, scale):
    mask = make_blank((110 * scale, 130 * scale))
    tips = draw_hand(mask, (60 * scale, 78 * scale), scale=scale)
    result = parse(mask, size=mask.shape)
    (hand,) = result.hands
    rows, columns = np.nonzero(mask)
    assert hand.box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert np.array_equal(hand.mask, mask > 0)
    assert (hand.side, hand.id, hand.raised) == ("right", None, FINGERS)
    assert 0.99 < hand.score <= 1
    for name, tip in tips.items():
        assert math.dist(hand.fingers[name].tip, tip) < 4 * scale
        assert hand.fingers[name].width == pytest.approx(8.5 * scale, rel=0.2)
        assert measure_width(mask == FINGER.names.index(f"right_{name}")) == pytest.approx(
            8.5 * scale, rel=0.2
        )
    assert math.dist(hand.fingers["middle"].base, (65 * scale, 58 * scale)) < 4 * scale
    assert (hand.joints, hand.facing, hand.fingers["index"].flexion) == (None, None, None)
    assert {type(finger.raised) for finger in hand.fingers.values()} == {bool}
    assert np.array_equal(hand.alpha > 0.5, hand.mask)
    assert result.overlay().size == mask.shape[::-1]


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("raised", [("index",), ("index", "middle"), ("thumb", "pinky"), ()])
def test_raised_fingers_at_any_angle(parse, draw_hand, raised, turns):
    mask = make_blank()
    draw_hand(mask, (100, 100), "left", raised)
    assert parse(np.rot90(mask, turns)).hands[0].raised == raised


def test_hidden_finger_is_absent_and_disconnected_finger_joins_its_hand(parse, draw_hand):
    mask = make_blank()
    tips = draw_hand(mask, (100, 100))
    mask[mask == FINGER.names.index("right_ring")] = 0
    mask[66:76] = 0
    (hand,) = parse(mask).hands
    assert list(hand.fingers) == ["thumb", "index", "middle", "pinky"]
    assert math.dist(hand.fingers["index"].tip, tips["index"]) < 4


@pytest.mark.parametrize("turns", range(4))
def test_fingers_whose_palm_is_outside_the_image_are_one_raised_hand(parse, draw_hand, turns):
    mask = make_blank()
    draw_hand(mask, (150, 150), scale=2)
    (hand,) = parse(np.rot90(mask[:85], turns)).hands
    assert hand.raised == FINGERS[1:]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("distance", [55, 130])
def test_two_hands_apart_or_touching_are_two_hands_largest_first(parse, draw_hand, side, distance):
    mask, larger = make_blank(), make_blank()
    draw_hand(mask, (60, 100))
    for each in (mask, larger):
        draw_hand(each, (60 + distance, 100), side, scale=1.2)
    result = parse(mask)
    assert [hand.side for hand in result.hands] == [side, "right"]
    assert (result.hands[0].mask != (larger > 0)).sum() < 0.05 * (larger > 0).sum()
    assert np.array_equal(result.mask, mask)


@pytest.mark.parametrize(("confidence", "rows"), [(0.07, slice(0, 60)), (1, slice(None))])
def test_one_hand_has_one_side(colour_reader, draw_hand, confidence, rows):
    """The model is uncertain about half a finger, or certain that a whole one is of the other side."""
    mask, unsure = make_blank(), colour_reader()
    draw_hand(mask, (100, 100))
    mixed = mask.copy()
    mixed[rows][mask[rows] == FINGER.names.index("right_middle")] = FINGER.names.index("left_middle")
    with torch.no_grad():
        unsure.weight *= confidence
        unsure.bias *= confidence
    result = zoo.HandParser(as_model(unsure, FINGER, "none"))(FINGER.palette[mixed])
    assert [hand.side for hand in result.hands] == ["right"]
    assert np.array_equal(result.mask, mask)


@pytest.mark.parametrize(
    ("schema", "side", "raised"), [("sides", "left", ()), ("hand", None, ()), ("finger", "left", FINGERS)]
)
def test_coarse_schema_omits_side_and_fingers(parse, draw_hand, schema, side, raised):
    mask = make_blank()
    draw_hand(mask, (100, 100), "left")
    result = parse(FINGER.merge(mask, schema), schema)
    assert [(hand.side, hand.raised) for hand in result.hands] == [(side, raised)]


def test_mirrored_hand_has_true_side_and_image_coordinates(hand_reader, draw_hand):
    mask = make_blank()
    tips = draw_hand(mask, (70, 100), "left")  # a right hand in a mirror
    parser = zoo.HandParser(hand_reader, mirrored=True)
    for result in (parser(FINGER.palette[mask]), next(parser.track([FINGER.palette[mask]]))):
        (hand,) = result.hands
        assert hand.side == "right"
        assert math.dist(hand.fingers["thumb"].tip, tips["thumb"]) < 5
        assert np.array_equal(hand.mask, result.mask >= 8)


def test_tracked_finger_stays_raised_while_it_briefly_leaves_the_mask(hand_reader, draw_hand):
    visible = make_blank()
    tips = draw_hand(visible, (100, 100))
    hidden = visible * (visible != FINGER.names.index("right_index"))
    frames = [FINGER.palette[hidden if state == "-" else visible] for state in "+++-++--+---++++"]
    hands = [result.hands[0] for result in zoo.HandParser(hand_reader, refine=False).track(frames)]
    assert ["index" in hand.raised for hand in hands] == [True] * 11 + [False] * 3 + [True] * 2
    assert math.dist(hands[7].fingers["index"].tip, tips["index"]) < 4
    assert hands[7].fingers["index"].width == 0
    assert "index" not in hands[11].fingers


def test_batch_equals_single_images(hand_reader, draw_hand):
    masks = [make_blank((120, 100 + 10 * number)) for number in range(10)]
    for mask in masks[1:]:
        draw_hand(mask, (45, 80))
    images, parser = [FINGER.palette[mask] for mask in masks], zoo.HandParser(hand_reader)
    results = parser(images)
    assert [len(result.hands) for result in results] == [0] + [1] * 9
    for image, result in zip(images, results, strict=True):
        assert np.array_equal(result.mask, zoo.predict(hand_reader, image))
    assert parser([]) == []


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    arrays(np.uint8, st.tuples(st.integers(1, 6), st.integers(1, 6)), elements=st.integers(0, 13)),
    st.sampled_from([1, 7, 90]),
)
def test_any_mask_gives_hands_that_do_not_overlap_and_have_one_side(parse, cells, scale):
    result = parse(cells.repeat(scale, 0).repeat(scale, 1))
    assert np.max(sum(hand.mask.astype(int) for hand in result.hands)) <= 1
    for hand in result.hands:
        assert {FINGER.names[i].split("_")[0] for i in np.unique(result.mask[hand.mask])} == {hand.side}
        assert np.isfinite([[*f.tip, *f.base, f.width] for f in hand.fingers.values()]).all()


def test_finger_rules_agree_with_rendered_ground_truth():
    """On the training split. The rules were fitted on the validation split."""
    anatomy, tips, from_mask, from_joints = Anatomy(get_schema("parts")), [], [], []
    for frame in map(render_crop, range(80)):
        for side, gesture in enumerate(map(GESTURES.get, frame.attributes["gestures"])):
            parts, joints = anatomy.part[frame.mask] * (frame.instances == side + 1), frame.joints[side]
            if not gesture or np.count_nonzero(parts) < 700:
                continue
            fingers, length = measure_fingers(parts, (0, 0), parts.shape), np.ptp(np.argwhere(parts), 0).max()
            for index, state in enumerate(gesture.fingers, 1):
                tip, base, _, extension, *_ = fingers.get(FINGERS[index], (None, None, 0, -1))
                if state in "SC":
                    from_mask.append((extension > 0) == (state == "S"))
                    from_joints.append((compute_extension(joints[:, :3])[index] > 0) == (state == "S"))
                if state == "S" and extension > 0:
                    expected = joints[4 * index + 4, :2]
                    assert math.dist(tip, expected) < math.dist(base, expected)
                    tips.append(math.dist(tip, expected) < 0.1 * length)
    assert np.mean(tips) > 0.92
    assert np.mean(from_mask) > 0.945  # a threshold on the reach alone gives 0.92
    assert all(from_joints)


def test_flexion_sums_the_joint_angles():
    joints = np.zeros((21, 3))
    joints[1:, 1] = np.tile([-4, -5, -6, -7], 5)
    joints[6:9] = (0, -4, 1), (0, -3, 1), (0, -2, 1)  # two right angles
    assert compute_flexion(joints) == pytest.approx([0, 180, 0, 0, 0], abs=0.1)
