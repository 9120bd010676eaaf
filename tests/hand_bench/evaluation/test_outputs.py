"""What `evaluate` shows and writes beside its result: masks, the worst frames and the breakdown."""

import numpy as np
import pytest
from PIL import Image

from hand_bench import HandBenchError, Result, evaluate, get_schema, score, write_mask
from hand_bench.evaluation import outputs
from hand_bench.evaluation.breakdown import breakdown
from hand_bench.evaluation.summary import print_result
from hand_bench.io.files import lock_directory, lock_path

BLURRED = {"model_schema": "finger", "normalisation": "none", "size": (16, 16), "count_cost": False}


def find_coloured_pixels(image):
    return np.asarray(image).any(2)


def fail_if_called(image):
    raise AssertionError("the error must be raised before inference")


@pytest.fixture
def hands(blocks, make_dataset):
    return make_dataset({f"frame{i}": blocks(i, classes=2) for i in range(3)}, "hand")


@pytest.mark.parametrize("schema", ["finger", "hand"])
def test_saved_predictions_score_the_same(tmp_path, blocks, make_dataset, colour_reader, schema):
    names = ["a.b", "clip/0001", "clip/é #2"]
    masks = {name: get_schema("finger").merge(blocks(i), schema) for i, name in enumerate(names)}
    dataset = make_dataset(masks, schema)
    result = evaluate(colour_reader(), dataset, save_predictions=tmp_path / "masks", **BLURRED)
    again = score(tmp_path / "masks", dataset)
    assert result.miou < 1
    assert (again.confusion, again.per_image, again.digest) == (
        result.confusion,
        result.per_image,
        result.digest,
    )
    assert sorted(path.name for path in (tmp_path / "masks").iterdir()) == ["a.b.png", "clip"]


def test_files_are_replaced_only_on_request(tmp_path, hands):
    for output in ({"save_predictions": tmp_path / "masks"}, {"worst": tmp_path / "worst.jpg"}):
        evaluate(lambda image: ~find_coloured_pixels(image), hands, **output)
        with pytest.raises(HandBenchError, match="--overwrite"):
            evaluate(fail_if_called, hands, **output)
        evaluate(find_coloured_pixels, hands, overwrite=True, **output)
    assert score(tmp_path / "masks", hands).miou == 1


def test_invalid_outputs_raise_before_inference(tmp_path, hands, make_dataset):
    write_mask(tmp_path / "used/other.png", np.zeros((2, 2)))
    for dataset, options, message in (
        (hands, {"save_predictions": tmp_path / "used", "overwrite": True}, "other images"),
        (hands, {"worst": tmp_path / "worst.txt"}, r"\.png or \.jpg"),
        (hands, {"save_predictions": tmp_path / "new", "worst": tmp_path / "new/worst.png"}, "among"),
        (make_dataset({"../up": [[0, 1]]}, "hand"), {"save_predictions": tmp_path / "new"}, "outside"),
    ):
        with pytest.raises(HandBenchError, match=message):
            evaluate(fail_if_called, dataset, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["used"]


@pytest.mark.parametrize("below", ["", "test"])
def test_ground_truth_masks_are_never_replaced(tmp_path, below):
    for kind in ("images", "masks"):
        write_mask(tmp_path / kind / below / "a.png", np.eye(8))
    options = {"split": "all", "root": tmp_path, "schema": "hand", "overwrite": True}
    with pytest.raises(HandBenchError, match=r"ground truth|the input"):
        evaluate(fail_if_called, "folder", save_predictions=tmp_path / "masks" / below, **options)


def test_locked_outputs_raise(tmp_path, hands):
    with lock_directory(tmp_path / "masks"), pytest.raises(HandBenchError, match="Another process"):
        evaluate(fail_if_called, hands, save_predictions=tmp_path / "masks")
    with lock_path(tmp_path / "worst.png"), pytest.raises(HandBenchError, match="Another process"):
        evaluate(fail_if_called, hands, worst=tmp_path / "worst.png")


@pytest.mark.parametrize("command", ["evaluate", "score"])
def test_second_run_on_one_result_file_is_rejected(tmp_path, cli, monkeypatch, command):
    arguments, second = (command, "anything", "--dataset", "synth-finger", "--out", tmp_path / "r.json"), []

    def start_another(*_, **__):
        if not second:
            second.append(None)
            second.append(cli(*arguments, "--overwrite"))
        raise HandBenchError("The work began.")

    monkeypatch.setattr("zoo.factory.load_trained_model", start_another)
    monkeypatch.setattr("hand_bench.score", start_another)
    assert "The work began" in cli(*arguments)[2]
    status, _, errors = second[1]
    assert "Another process is writing" in errors
    assert status == 1
    assert not list(tmp_path.iterdir())


def test_worst_frame_is_drawn_first_with_its_error(tmp_path, make_dataset, monkeypatch):
    monkeypatch.setattr(outputs, "FRAMES_SHOWN", 2)
    truth = np.zeros((40, 40), np.uint8)
    truth[:, :20] = 1
    missed_columns = iter([2, 16, 0, 8])

    def model(image):
        return find_coloured_pixels(image) & (np.arange(40) >= next(missed_columns))

    evaluate(model, make_dataset(dict.fromkeys("abcd", truth), "hand"), worst=tmp_path / "worst.png")
    with Image.open(tmp_path / "worst.png") as sheet:
        error_column = np.asarray(sheet)[:, sheet.width * 3 // 4 :]
    red_widths = (error_column == (255, 40, 40)).all(2).sum(1)
    assert list(dict.fromkeys(red_widths[red_widths > 0].tolist())) == [16 * 8, 8 * 8]


def test_breakdown_scores_each_group_by_itself(blocks, make_dataset, capsys):
    # The ids are out of order, so the tones must follow them when they are sorted.
    tones = ["dark"] * 15 + ["light"] * 16 + [None]
    dataset = make_dataset({f"{99 - i}": blocks(i, classes=2) for i in range(32)}, "hand")
    order = iter(tones)

    def model(image):
        return find_coloured_pixels(image) ^ (next(order) == "dark")

    result = Result.from_dict(evaluate(model, dataset.add_column("skin_tone", tones)).to_dict())
    assert breakdown(result) == [
        ("skin_tone", "light", 16, (1, 1, 1)),
        ("skin_tone", "dark", 15, (0, 0, 0)),
        ("skin_tone", "not stated", 1, None),
    ]
    print_result(result)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["skin", "tone:", "light", "16", "100.00", "[100.00,", "100.00]"] in lines
    assert breakdown(evaluate(find_coloured_pixels, dataset)) == []
