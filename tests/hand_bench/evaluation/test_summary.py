import dataclasses
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from hand_bench import Result, evaluate, write_mask
from hand_bench.evaluation.summary import PRESENT_LABEL, print_result


def get_interval_width(result):
    low, high = re.search(r"\[(\S+), (\S+)\]", repr(result)).groups()
    return float(high) - float(low)


@pytest.fixture
def clips(tmp_path):
    """Eight clips of nine frames. In each frame, the top half is hand."""
    rng, mask = np.random.default_rng(0), np.repeat([1, 0], 32 * 64).reshape(64, 64)
    (tmp_path / "images").mkdir()
    for clip in range(8):
        scene = np.kron(rng.integers(20, 200, (8, 8, 3)), np.ones((8, 8, 1), int))
        for frame in range(9):
            Image.fromarray((scene + frame).astype(np.uint8)).save(
                tmp_path / f"images/{9 * clip + frame}.png"
            )
            write_mask(tmp_path / f"masks/{9 * clip + frame}.png", mask)
    return tmp_path


def test_interval_resamples_clips_not_frames(clips):
    def predict(image):
        return np.repeat(np.arange(64)[:, None] < image.getpixel((0, 0))[0] // 4, 64, 1)

    result = evaluate(predict, "folder", split="all", root=clips, schema="hand")
    assert len(set(result.groups)) == 8
    format_1 = {key: value for key, value in result.to_dict().items() if key not in ("groups", "hand_ids")}
    assert get_interval_width(result) > 2 * get_interval_width(Result.from_dict(format_1 | {"format": 1}))
    assert get_interval_width(dataclasses.replace(result, groups=[0] * 72)) > 5


def test_result_reports_splits_that_divide_a_clip(clips, capsys):
    for path in list(clips.glob("*/*.png")):
        target = clips / ("train" if int(path.stem) < 40 else "test") / path.relative_to(clips)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    for name in ("images", "masks"):
        (clips / name).rmdir()
    result = evaluate(lambda image: np.ones((64, 64), int), "folder", root=clips, schema="hand")
    print_result(result)
    assert result.leaked_samples == 5
    assert "5 share a scene" in capsys.readouterr().out


def test_mean_over_present_classes_is_shown_only_when_it_differs(make_dataset, capsys):
    dataset = make_dataset({"a": [[0, 0, 2, 2]]}, "sides")
    print_result(evaluate(lambda image: np.array([[0, 0, 0, 2]]), dataset))
    assert PRESENT_LABEL not in capsys.readouterr().out
    print_result(stray := evaluate(lambda image: np.array([[0, 1, 2, 2]]), dataset))
    assert (stray.miou, stray.present_miou) == (0.5, 0.75)
    assert re.search(rf"{PRESENT_LABEL} +75\.00", capsys.readouterr().out)
    assert "75.00 over present classes" in repr(stray)


def test_notebook_table_keeps_names_as_text(make_dataset):
    result = evaluate(lambda image: np.array([[0, 1]]), make_dataset({"a": [[0, 1]]}, "hand"))
    page = ElementTree.fromstring(f"<div>{dataclasses.replace(result, model='<i>&')._repr_html_()}</div>")
    assert page.find("p/b").text.startswith("<i>& on toy test")
    rows = [[cell.text for cell in row] for row in page.iter("tr")]
    assert ["mIoU", "100.00 [100.00, 100.00]"] in rows
    assert ["hand", "100.00", "100.00", "1"] in rows


@pytest.mark.parametrize(("hand_classes", "expected"), [({"hand_classes": ["mano"]}, 0.5), ({}, None)])
def test_hand_miou_covers_only_the_stated_hand_classes(make_dataset, hand_classes, expected):
    schema = {"name": "own", "names": ["fondo", "mano", "objeto"], **hand_classes}
    result = evaluate(lambda image: np.array([[0, 1, 0, 2]]), make_dataset({"a": [[0, 1, 1, 2]]}, schema))
    assert Result.from_dict(result.to_dict()).hand_miou == expected
    format_1 = {key: value for key, value in result.to_dict().items() if key != "hand_ids"}
    assert Result.from_dict(format_1 | {"format": 1, "hand_miou": result.miou}).hand_miou == pytest.approx(
        2 / 3
    )
