import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

SETS = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "scripts/measure_sets.py")))


def make_hand(x, raised=()):
    return {"id": 1, "side": "right", "raised": list(raised), "joints": [[x, 0, 0]] * 21}


def test_joint_accuracy_grades_outer_joints_of_the_nearest_hand(tmp_path):
    directory = tmp_path / "real/pasted"
    directory.mkdir(parents=True)
    rows = [f"{name}.png,{joint},{x},0\n" for name in "ab" for joint, x in ((8, 0), (12, 9), (5, 80))]
    (directory / "joints.csv").write_text("".join(["file,joint,x,y\n", *rows]))
    for name in "ab":
        Image.new("RGB", (8, 8)).save(directory / f"{name}.png")
    hands = iter([[make_hand(60), make_hand(0)], []])
    predictor = SimpleNamespace(parse=lambda pixels: SETS.Prediction(None, next(hands)))
    # The hand's size is 100 pixels, the knuckle is not graded, and the second image has no hand.
    assert SETS.Measurer(predictor, tmp_path).measure_pasted() == {
        "Joints within a tenth, pasted": 50,
        "Joints within a twentieth, pasted": 25,
    }


def test_lost_frame_hides_no_jump_and_short_states_are_counted(tmp_path):
    frames = [[make_hand(0, ["index"] * (number == 2))] for number in range(5)]
    frames += [[], [make_hand(100)], [make_hand(100)], [make_hand(100)]]
    predictor = SimpleNamespace(track=lambda path: ((None, SETS.Prediction(None, hands)) for hands in frames))
    assert list(SETS.Measurer(predictor, tmp_path).measure_webcam().values()) == [2, 1, 0, 1, 1, 1]


def test_turned_probes_are_read_from_the_mask_rotated_back(tmp_path):
    (tmp_path / "photos").mkdir()
    pixels = np.zeros((4, 6), np.uint8)
    pixels[1, 5] = SETS.FINGER.names.index("right_ring")
    for name in "abc":
        Image.fromarray(pixels).save(tmp_path / f"photos/{name}.png")
    rows = [f"{name}.png,5,1,right_ring\n" for name in "abc"] + ["c.png,5,1,left_ring\n"]
    (tmp_path / "photos/probes.csv").write_text("".join(["file,x,y,label\n", *rows]))
    predictor = SimpleNamespace(parse=lambda pixels: SETS.Prediction(pixels[..., 0], []))
    assert list(SETS.Measurer(predictor, tmp_path).measure_photos_turned().values()) == [75]
