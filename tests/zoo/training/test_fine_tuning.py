import io

import pandas as pd
import pytest
import torch

import hand_bench
import zoo
from hand_bench import HandBenchError
from zoo.training import monitor

DIVERGING = {"optimiser": "adam", "learning_rate": 5, "schedule": "constant"}


@pytest.fixture
def parent(train, frames, tmp_path):
    return train(frames, tmp_path / "parent")


def test_diverging_run_keeps_initial_weights(train, frames, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(monitor, "MIN_FRAMES_TO_SELECT", 1)
    options = {"steps": 25, "validations": 1, "settings": {"learning_rate": 0.02}}
    parent = train(frames, tmp_path / "parent", **options)
    options = {"init": tmp_path / "parent", "validations": 1}
    child = train(frames, tmp_path / "child", settings=DIVERGING, **options)
    assert child.record.sha256 == parent.record.sha256
    assert child.record.scores == parent.record.scores
    assert child.record.training[-1].samples == 0
    assert "keeps the ones that it started from" in capsys.readouterr().err
    last = train(frames, tmp_path / "last", settings=DIVERGING | {"keep_best": False}, **options)
    metrics = pd.read_csv(tmp_path / "child/metrics.csv", index_col="step")["val_miou"]
    assert metrics[2] == pytest.approx(last.record.scores["toy val"], abs=1e-5)
    assert metrics[2] < metrics[0]


@pytest.mark.parametrize("is_drafted", [False, True])
def test_tiny_or_drafted_validation_selects_nothing(
    train, frames, parent, tmp_path, capsys, monkeypatch, is_drafted
):
    if is_drafted:
        monkeypatch.setattr(monitor, "MIN_FRAMES_TO_SELECT", 1)
        frames = frames.add_column("model_labelled", [True] * len(frames))
    child = train(frames, tmp_path / "child", settings=DIVERGING, init=tmp_path / "parent", validations=1)
    log, label = " ".join(capsys.readouterr().err.split()), " (model-labelled truth)" * is_drafted
    assert child.record.training[-1].samples == 8
    assert list(child.record.scores) == [f"toy train{label}"]
    assert f"on 1 frame{label}" in log
    assert "keeps its last weights" in log


def test_best_weights_persist_across_resume(train, frames, parent, tmp_path, monkeypatch, stop_at):
    scores, weights = iter([0.5, 0.4, 0.7, 0.6, 0.65]), []

    def validate(self, model):
        weights.append([tensor.clone() for tensor in model.state_dict().values()])
        return {"val_miou": next(scores), "frame_count": 20, "model_labelled": False}

    monkeypatch.setattr(monitor.Monitor, "validate", validate)
    options = {"init": tmp_path / "parent", "steps": 4, "validations": 4}
    stop_at(4)
    with pytest.raises(KeyboardInterrupt):
        train(frames, tmp_path / "child", **options)
    child = train(frames, tmp_path / "child", **options | {"validations": 0})
    assert len(weights) == 5
    assert all(map(torch.equal, child.state_dict().values(), weights[2]))
    assert (child.record.scores, child.record.training[-1].samples) == ({"toy train": 0.7}, 8)
    assert train(frames, tmp_path / "child", **options).record == child.record


@pytest.mark.parametrize(("frozen_norm", "kept"), [(1, True), (0.9, False)])
def test_frozen_norm_1_keeps_parent_statistics(train, frames, parent, tmp_path, frozen_norm, kept):
    child = train(frames, tmp_path / "child", settings={"frozen_norm": frozen_norm}, init=tmp_path / "parent")
    assert child.record.sha256 != parent.record.sha256
    assert all(map(torch.equal, child.buffers(), parent.buffers())) == kept


def test_untrained_statistics_are_not_frozen(train, tiny, frames, tmp_path):
    with pytest.raises(HandBenchError, match="this run has none"):
        train(frames, tmp_path / "run", settings={"frozen_norm": 1})
    zoo.save(zoo.get(tiny, schema="hand"), tmp_path / "untrained")
    with pytest.raises(HandBenchError, match=r"has none for module\.1"):
        train(frames, tmp_path / "run", settings={"frozen_norm": 1}, init=tmp_path / "untrained")
    assert not (tmp_path / "run").exists()


def test_child_record_includes_parent_history_and_frames(
    tiny, frames, parent, blocks, make_dataset, tmp_path
):
    other = make_dataset({f"other{i}": blocks(50 + i, classes=3) for i in range(3)}, "sides", "train")
    options = {"init": tmp_path / "parent", "minutes": 1e-5, "validations": 0, "workers": 0}
    child = zoo.train(tiny, other, tmp_path / "child", **options)
    assert (child.record.resolution, child.record.zoom) == (64, 32)
    assert child.schema.name == "sides"
    assert [run.parent_sha256 for run in child.record.training] == [None, parent.record.sha256]
    assert child.record.training[1].samples == 32
    assert str(tmp_path) not in child.record.to_json()
    torch.testing.assert_close(next(child.parameters()), next(parent.parameters()), atol=0.01, rtol=0)
    with pytest.raises(HandBenchError, match="was trained on frames"):
        hand_bench.evaluate(child, frames)
    assert hand_bench.evaluate(child, frames, allow_training_frames=True).scored_training_frames


def test_training_frames_are_recognised_after_being_saved_again(frames, parent):
    def as_jpeg(sample):
        file = io.BytesIO()
        sample["image"].save(file, "JPEG", quality=90)
        return {"id": f"copy of {sample['id']}", "image": {"bytes": file.getvalue(), "path": None}}

    with pytest.raises(HandBenchError, match="was trained on frames"):
        hand_bench.evaluate(parent, frames.map(as_jpeg))


def test_settings_can_change_before_first_checkpoint(train, frames, parent, tmp_path, stop_at):
    options = {"init": tmp_path / "parent", "validations": 1}
    stop_at(1)
    with pytest.raises(KeyboardInterrupt):
        train(frames, tmp_path / "child", **options)
    child = train(frames, tmp_path / "child", settings={"batch_size": 1, "keep_best": False}, **options)
    assert child.record.training[-1].samples == 6


def test_validation_frames_seen_by_parent_are_labelled_train(train, frames, parent, tmp_path, capsys):
    child = train(frames, tmp_path / "child", init=tmp_path / "parent", validations=1)
    assert list(child.record.scores) == ["toy train"]
    assert "1 of the 1 validation frames" in " ".join(capsys.readouterr().err.split())
