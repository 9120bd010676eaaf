import hashlib
import json

import numpy as np
import pytest
from PIL import Image

from hand_bench import HandBenchError, Result, evaluate
from hand_bench.evaluation import bootstrap
from hand_bench.evaluation.comparable import find_incomparability_reason
from hand_bench.evaluation.corruptions import CORRUPTIONS, corrupt_frame
from hand_bench.evaluation.summary import print_result


def find_bright_pixels(image):
    return np.asarray(image).max(2) > 200


@pytest.fixture
def dataset(make_dataset, blocks):
    return make_dataset({f"frame{i}": blocks(i, (48, 80), classes=2) for i in range(6)}, "hand")


@pytest.mark.parametrize("name", ["small", "turned"])
@pytest.mark.parametrize("at_points", [False, True])
def test_ground_truth_moves_with_the_image(name, at_points):
    mask = np.zeros((61, 90), np.uint8)
    mask[5:31, 50:84] = 1
    image = Image.fromarray(255 * mask).convert("RGB")
    if at_points:
        mask = np.full_like(mask, 255)
        mask[[10, 25, 45, 0, 60], [55, 77, 21, 0, 89]] = [1, 1, 0, 0, 0]
    layouts = set()
    for sample_id in "abcdefgh":
        moved_image, moved = corrupt_frame(name, sample_id, image, mask, at_points)
        labelled = moved != 255
        agreement = ((np.asarray(moved_image)[..., 0] > 127) == moved)[labelled].mean()
        assert (agreement, labelled.sum()) == (1, 5) if at_points else agreement > 0.98
        layouts.add(moved.tobytes())
    assert len(layouts) >= 3


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("small", "645c78b4e0ed"),
        ("turned", "a4322162a0c2"),
        ("blur", "a81d1a0884b1"),
        ("dark", "c15990a31493"),
        ("grey", "8b38c2a6ef5d"),
    ],
)
def test_version_1_never_changes(name, expected):
    pixels = np.random.RandomState(0).randint(256, size=(60, 80, 3), dtype=np.uint8)
    image, mask = corrupt_frame(name, "a", Image.fromarray(pixels), pixels[..., 0] // 128, False)
    assert hashlib.sha256(image.tobytes() + mask.tobytes()).hexdigest()[:12] == expected


def test_all_returns_the_clean_result_with_paired_drops(dataset, capsys):
    clean, dark = (evaluate(find_bright_pixels, dataset, corrupt=name) for name in (None, "dark"))
    result = Result.from_dict(json.loads(evaluate(find_bright_pixels, dataset, corrupt="all").to_json()))
    assert (result.corruption, result.confusion) == (None, clean.confusion)
    assert result.corrupted[3] == dark
    drops = bootstrap.estimate_drops(result)
    assert list(drops) == list(CORRUPTIONS)
    assert drops["turned"] == (0, 0, 0)
    assert 0.5 < drops["dark"].low < drops["dark"].miou == 1 - dark.miou < drops["dark"].high
    print_result(result)
    assert "paired drop" in capsys.readouterr().out


def test_corrupted_result_never_ranks_as_clean(dataset, tmp_path):
    clean, blur, jpeg = (
        evaluate(find_bright_pixels, dataset, corrupt=name) for name in (None, "blur", "jpeg")
    )
    assert "corruption blur v1" in find_incomparability_reason(clean, blur)
    assert find_incomparability_reason(blur, jpeg)
    assert "corruption blur" in repr(blur)
    with pytest.raises(HandBenchError, match="would rank the masks as clean"):
        evaluate(find_bright_pixels, dataset, corrupt="blur", save_predictions=tmp_path / "masks")
    with pytest.raises(HandBenchError, match="Did you mean 'grey'"):
        evaluate(find_bright_pixels, dataset, corrupt="gray")
