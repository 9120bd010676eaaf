import numpy as np
import pytest

from hand_bench.render.body import get_body
from hand_bench.render.hands import GESTURES, make_hand
from hand_bench.render.person import Person
from hand_bench.render.pose import Pose
from hand_bench.render.random import Random
from hand_bench.render.streams import STREAMS


@pytest.fixture(scope="module")
def poses():
    roles = [["showing", "resting"], ["casual", "casual"], ["showing", "showing"]]
    rngs = [Random(str(seed)) for seed in range(60)]
    return [Pose(rng, STREAMS[1], Person(rng, "train"), roles[i % 3], 2) for i, rng in enumerate(rngs)]


@pytest.mark.parametrize("name", GESTURES)
def test_finger_flexion_matches_gesture(name):
    for seed in range(5):
        fingers = make_hand(Random(str(seed)), name).points[5:].reshape(4, 4, 3)
        bones = np.linalg.norm(np.diff(fingers, axis=1), axis=2).sum(1)
        extensions = np.linalg.norm(fingers[:, 3] - fingers[:, 0], axis=1) / bones
        for state, extension, finger in zip(GESTURES[name].fingers, extensions, fingers, strict=True):
            assert state != "S" or extension > 0.93
            assert state != "C" or (extension < 0.6 and finger[3, 1] < finger[0, 1] and finger[3, 2] > 0)
        assert np.linalg.norm(np.diff(fingers[:, 1], axis=0), axis=1).min() > 0.011, "fingers merge"


def test_ok_gesture_joins_thumb_and_index():
    hands = [make_hand(Random(str(seed)), "ok").points for seed in range(20)]
    assert max(np.linalg.norm(hand[4] - hand[8]) for hand in hands) < 0.02


def test_bone_rotations_are_proper(poses):
    for pose in poses:
        np.testing.assert_allclose(pose.rotations @ pose.rotations.swapaxes(1, 2) - np.eye(3), 0, atol=1e-6)
        assert np.all(np.linalg.det(pose.rotations) > 0)


def test_wrist_angle_stays_below_70_degrees(poses):
    body = get_body()
    for pose in poses:
        for side in "LR":
            elbow, wrist, knuckle = (
                pose.joints[body.bone[f"{name}.{side}"]] for name in ("lowerarm01", "wrist", "finger3-1")
            )
            arm, hand = wrist - elbow, knuckle - wrist
            assert arm @ hand / np.linalg.norm(arm) / np.linalg.norm(hand) > np.cos(np.radians(70))


def test_hands_stay_out_of_the_head_the_trunk_and_each_other(poses):
    body = get_body()
    core = [body.bone[name] for name in ("root", "spine04", "spine03", "spine02", "spine01", "head")]
    for pose in poses:
        left, right = pose.joints[body.keypoints]
        assert np.linalg.norm(left[:, None] - right, axis=2).min() > 0.015
        assert np.linalg.norm(np.vstack([left, right])[:, None] - pose.joints[core], axis=2).min() > 0.08


def measure_distances(roles, target):
    """The least distance from the left hand to the points that `target` selects, in each of 30 poses."""
    rngs = [Random(str(seed)) for seed in range(30)]
    poses = [Pose(rng, STREAMS[2], Person(rng, "train"), roles, 1) for rng in rngs]
    lefts = [pose.joints[pose.body.keypoints[0], None] for pose in poses]
    return [
        np.linalg.norm(left - target(pose), axis=2).min() for left, pose in zip(lefts, poses, strict=True)
    ]


def test_face_contact_does_not_penetrate_head():
    distances = measure_distances(
        ["touching face", "resting"], lambda pose: pose.joints[pose.body.bone["head"]]
    )
    assert 0.05 < min(distances) <= np.median(distances) < 0.16


def test_hands_together_meet():
    distances = measure_distances(["together", "together"], lambda pose: pose.joints[pose.body.keypoints[1]])
    assert 0.01 < np.percentile(distances, 10) <= np.median(distances) < 0.05
