import itertools
import json

import numpy as np
import pytest

import zoo
from hand_bench import HandBenchError
from zoo.prediction import speed

IMAGES = [np.full((60, 80, 3), grey, np.uint8) for grey in (40, 200)]


def test_percentiles_and_rate_come_from_the_timed_frames(monkeypatch):
    ticks = itertools.chain.from_iterable((0, milliseconds / 1000) for milliseconds in range(10, 120, 10))
    monkeypatch.setattr(speed, "time", type("Clock", (), {"perf_counter": lambda: next(ticks)}))
    result = speed.measure_speed(zoo.HandParser(zoo.get("fast-scnn")), IMAGES, 11)
    assert (result.p50_ms, result.p90_ms, result.p99_ms) == pytest.approx((60, 100, 109))
    assert result.fps == pytest.approx(1000 / 60)
    assert (result.size, result.refine, result.passes_per_frame) == ((60, 80), False, 1)


def test_defaults_match_predict():
    model = zoo.get("fast-scnn")
    classifier = [weight for weight in model.parameters() if weight.shape == (14,)][-1]
    classifier.data[4] = 1000  # a hand fills every frame
    model.record = model.current_record("run").replace(resolution=96, zoom=32)
    result = speed.measure_speed(zoo.HandParser(model), IMAGES, 2)
    assert (result.model, result.size, result.refine, result.passes_per_frame) == ("run", (80, 112), True, 4)


def test_command_prints_only_json(cli, monkeypatch):
    monkeypatch.setattr(speed, "render_frames", lambda size: [np.zeros((*size, 3), np.uint8)])
    status, out, _ = cli("speed", "fast-scnn", "--untrained", "--frame", "48x64", "--frames", 2, "--json")
    result = json.loads(out)
    assert status == 0 and result["model"] == "fast-scnn (untrained)" and result["frame"] == [48, 64]
    assert result["runtime"].endswith("float32") and result["hardware"]
    assert 50 < result["peak_memory_mb"] < 100_000


def test_random_weights_are_timed_only_on_request(cli):
    status, _, err = cli("speed", "segnet")
    assert status == 1
    assert "segnet" in err


def test_exported_file_reports_the_cpu_provider_on_a_gpu_machine(released, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    result = speed.measure_speed(zoo.HandParser("exported.onnx"), IMAGES, 1)
    assert result.runtime.endswith("CPUExecutionProvider")
    assert (result.threads, result.peak_gpu_memory_mb) == (3, None)
    with pytest.raises(HandBenchError, match="only on the CPU"):
        zoo.HandParser("exported.onnx", device="cuda")


@pytest.mark.slow
def test_rendered_frames_differ_and_have_the_requested_size():
    frames = speed.render_frames((48, 64))
    assert {frame.shape for frame in frames} == {(48, 64, 3)}
    assert not np.array_equal(frames[0], frames[1])
