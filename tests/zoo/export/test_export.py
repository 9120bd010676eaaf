import json
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import hand_bench
import zoo
from hand_bench import HandBenchError
from hand_bench.backends.adapter import as_model
from hand_bench.backends.onnx_network import OnnxNetwork
from hand_bench.io import fingerprints
from hand_bench.io.files import compute_sha256, lock_path
from hand_bench.io.masks import write_mask
from zoo.export.quantization import quantize_network
from zoo.export.tracing import TraceError, trace_network
from zoo.export.writer import export
from zoo.record import Training
from zoo.registry import ARCHITECTURES, BUILT_IN, register

FINGERPRINT = fingerprints.compute_fingerprint(Image.new("RGB", (32, 32)))
RUN = Training(command="train --root clinic/anna/hands", dataset="folder", samples=1, minutes=1, hardware="")


def build_tiny(classes):
    """Traces in a moment, and answers differently at each scale."""
    layers = [nn.Conv2d(3, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1), nn.GELU()]
    return nn.Sequential(*layers, nn.Conv2d(32, classes, 1, bias=False))


class Rigid(nn.Module):
    """Takes only even sizes, so no trace of it holds at every size."""

    def __init__(self, classes):
        super().__init__()
        self.layers = build_tiny(classes)

    def forward(self, x):
        return self.layers(F.pixel_shuffle(F.pixel_unshuffle(x, 2), 2))


@pytest.fixture(scope="module", autouse=True)
def registered():
    register("tiny", size_multiple=1)(build_tiny)
    register("padded")(build_tiny)
    register("rigid", size_multiple=1)(Rigid)
    yield
    del ARCHITECTURES["tiny"], ARCHITECTURES["padded"], ARCHITECTURES["rigid"]


def make_tiny_model(name="tiny", schema="finger", **record):
    torch.manual_seed(0)
    model = zoo.get(name, schema=schema)
    model.record = model.current_record().replace(**record)
    return model


def make_image(height, width, seed=0):
    blobs = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    return np.array(Image.fromarray(blobs).resize((width, height), Image.Resampling.BICUBIC))


def predict_mask(model, image, **options):
    return zoo.HandParser(model, **options)(image).mask


def run_forward(model, image):
    """The mask of the torch module's `forward`, which the plain graph reproduces."""
    with torch.no_grad():
        return model(torch.from_numpy(image).permute(2, 0, 1)[None] / 255)[0].argmax(0).numpy()


def run_onnx_runtime(path, image):
    return OnnxNetwork(path, path)(image)["mask"]


def run_opencv(path, image):
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(image)
    return network.forward(["mask"])[0]


def run_openvino(path, image):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "openvino_telemetry", None)  # importing openvino would report usage
        import openvino
    return openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(image)["mask"]


def make_dataset_directory(directory, seeds):
    for seed in seeds:
        (directory / "images").mkdir(parents=True, exist_ok=True)
        Image.fromarray(make_image(48, 64, seed)).save(directory / "images" / f"{seed}.png")
        write_mask(
            directory / "masks" / f"{seed}.png", predict_mask(make_tiny_model(), make_image(48, 64, seed))
        )
    return hand_bench.load("folder", split="all", root=directory, schema="finger")


@pytest.fixture(scope="module")
def default(tmp_path_factory, registered):
    model, path = (
        make_tiny_model(resolution=96, zoom=48, training=[RUN]),
        tmp_path_factory.mktemp("export") / "tiny.onnx",
    )
    model.trained_frames = frozenset({"0123456789abcdef", FINGERPRINT})
    export(model, path)
    return model, path


@pytest.mark.parametrize("size", [(480, 640), (400, 300), (200, 500), (47, 61), (1300, 1700)])
def test_plain_graph_matches_forward_at_any_size(default, size):
    model, path = default
    image = make_image(*size)
    mask = run_onnx_runtime(path, image)
    assert len(np.unique(mask)) > 3
    assert np.mean(mask == run_forward(model, image)) > 0.99


@pytest.fixture(scope="module")
def fixed(tmp_path_factory, registered):
    model, path = (
        make_tiny_model("padded", "parts", resolution=96, zoom=48),
        tmp_path_factory.mktemp("fixed") / "a.onnx",
    )
    zoo.save(model, path.with_name("run"))
    merged = zoo.get(path.with_name("run"), schema="finger")
    export(merged, path, frame=(240, 320), refine=False)
    return merged, path


@pytest.mark.parametrize("run_graph", [run_onnx_runtime, run_opencv, run_openvino])
def test_runtimes_match_torch_on_a_fixed_size_file(fixed, run_graph):
    model, path = fixed
    image = make_image(240, 320) // 2 + np.random.default_rng(0).integers(0, 128, (240, 320, 3), np.uint8)
    expected = run_forward(model, image)
    assert len(np.unique(expected)) > 3
    assert np.mean(run_graph(path, image) == expected) > 0.99


@pytest.mark.parametrize("options", [{}, {"refine": False}, {"size": (50, 70)}])
def test_exported_model_matches_torch(default, options):
    model, path = default
    image = make_image(200, 500)
    assert (
        np.mean(predict_mask(zoo.get(path), image, **options) == predict_mask(model, image, **options))
        > 0.999
    )


def test_graph_is_plain_onnx_and_names_its_classes(default):
    model, path = default
    onnx.checker.check_model(path, full_check=True)
    stored = onnx.load(path)
    assert [opset.domain for opset in stored.opset_import] == [""]
    metadata = {entry.key: entry.value for entry in stored.metadata_props}
    assert not {node.op_type for node in stored.graph.node} & {"Loop", "If", "NonZero"}
    assert [value.name for value in (*stored.graph.input, *stored.graph.output)] == [
        "image",
        "mask",
        "logits",
        "colours",
    ]
    assert hand_bench.get_schema(json.loads(metadata["hand_bench.schema"])) == model.schema


def test_file_holds_weights_once_and_no_paths_or_thumbnails(default):
    model, path = default
    data = path.read_bytes()
    assert data.count(model.module[2].weight.detach().numpy().tobytes()) == 1
    assert b".py" not in data and b"anna" not in data
    assert str(Path(__file__).parent).encode() not in data
    assert zoo.get(path).trained_frames == {"0123456789abcdef"}


def test_exported_model_needs_no_plugin(default, monkeypatch):
    model, path = default
    expected = predict_mask(model, make_image(48, 64))
    monkeypatch.delitem(ARCHITECTURES, "tiny")
    assert np.mean(predict_mask(zoo.get(path), make_image(48, 64)) == expected) > 0.999


@pytest.mark.parametrize("size", [(1, 1), (33, 47), (480, 640), (3, 900)])
def test_forward_takes_any_batch_and_size(default, size):
    assert zoo.get(default[1])(torch.rand(2, 3, *size)).shape == (2, 14, *size)


def test_evaluate_matches_torch_and_names_the_file(default, tmp_path):
    model, path = default
    dataset = make_dataset_directory(tmp_path, range(3))
    exported, original = (hand_bench.evaluate(each, dataset, refine=True) for each in (zoo.get(path), model))
    assert exported.miou == pytest.approx(original.miou, abs=1e-3)
    assert (exported.model, exported.weights_sha256) == ("tiny-onnx-float32", compute_sha256(path))
    for field in ("size", "params", "gflops", "scored_gflops"):
        assert getattr(exported, field) == getattr(original, field)


def test_merged_schema_and_no_refine_are_stored(fixed):
    merged, exported = fixed[0], zoo.get(fixed[1])
    assert exported.schema.name == "finger"
    assert exported.count_params() == merged.count_params()
    with pytest.raises(HandBenchError, match="no second pass"):
        predict_mask(exported, make_image(48, 64), refine=True)


def test_fixed_size_network_requires_frame(cli, tmp_path):
    run, path, image = tmp_path / "run", tmp_path / "rigid.onnx", make_image(240, 320)
    zoo.save(make_tiny_model("rigid", resolution=112, zoom=48), run)
    status, _, err = cli("export", run, "--out", path)
    assert status == 1
    assert "pass --frame" in err
    assert cli("export", run, "--out", path, "--frame", "240x320")[::2] == (0, "")
    assert np.mean(run_onnx_runtime(path, image) == run_forward(zoo.get(run), image)) > 0.99
    assert np.mean(predict_mask(path, image) == predict_mask(run, image)) > 0.99
    assert predict_mask(path, make_image(150, 100)).shape == (150, 100)
    with pytest.raises(HandBenchError, match="cannot run at 96x96"):
        predict_mask(path, image, size=(96, 96))


def test_trace_that_branches_on_size_is_rejected():
    class Branching(nn.Module):
        def forward(self, x):
            return x * 2 if x.shape[2] > 100 else x * 3

    with pytest.raises(TraceError):
        trace_network(as_model(Branching(), "sides", "none"))


def test_int8_calibrates_on_user_images(cli, tmp_path):
    zoo.save(make_tiny_model(zoom=48), tmp_path / "run")
    dataset, path = make_dataset_directory(tmp_path / "mine", range(4)), tmp_path / "int8.onnx"
    arguments = ["--out", path, "--size", "48x64", "--int8", "--calibration", tmp_path / "mine"]
    status, out, err = cli("export", tmp_path / "run", *arguments)
    assert (status, err) == (0, "")
    assert "int8" in out
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer]
    kernels = {weight.shape[0]: weight for weight in weights if weight.ndim == 4}
    assert kernels[32].dtype == np.int8
    assert np.abs(kernels[32]).max() <= 64
    assert kernels[14].dtype == np.float32
    image = make_image(96, 100, seed=9)
    expected = predict_mask(make_tiny_model(), image, size=(48, 64))
    assert np.mean(predict_mask(zoo.get(path), image, refine=False) == expected) > 0.95
    with pytest.raises(HandBenchError, match="allow-training-frames"):
        hand_bench.evaluate(zoo.get(path), dataset)


def test_layers_with_outliers_stay_in_float32():
    network = trace_network(
        as_model(
            nn.Sequential(nn.Conv2d(3, 8, 1, bias=False), nn.ReLU(), nn.Conv2d(8, 3, 1)), "sides", "none"
        ).eval()
    )
    dark = [make_image(48, 64, seed)[None] // 250 for seed in range(3)]
    for batches, is_quantized in (
        ([make_image(48, 64)[None]], True),
        ([*dark, make_image(48, 64)[None]], False),
    ):
        operators = {node.op_type for node in quantize_network(network, batches, 3).graph.node}
        assert ("QuantizeLinear" in operators) == is_quantized


def test_damaged_and_foreign_files_are_rejected(default, tmp_path):
    model, good = default
    data, path = good.read_bytes(), tmp_path / "bad.onnx"
    weight = data.index(model.module[2].weight.detach().numpy().tobytes())
    foreign, newer = onnx.load(good), onnx.load(good)
    del foreign.metadata_props[:]
    newer.metadata_props[0].value = "4"
    for contents, message in (
        (data[:weight], "damaged"),
        (data[:weight] + bytes([data[weight] ^ 1]) + data[weight + 1 :], "damaged"),
        (data.replace(b"weight_", b"wEight_"), "changed by another tool"),
        (b"<html>Not found</html>", "damaged"),
        (foreign.SerializeToString(), "not written by"),
        (newer.SerializeToString(), "has format 4"),
    ):
        path.write_bytes(contents)
        with pytest.raises(HandBenchError, match=message):
            zoo.get(path)


def test_invalid_options_write_nothing(cli, default, tmp_path):
    run, out = tmp_path / "run", tmp_path / "out.onnx"
    zoo.save(make_tiny_model(), run)
    for arguments, message in (
        ([run, "--out", default[1]], "--overwrite"),
        ([run, "--out", tmp_path / "out.bin"], "must end in .onnx"),
        ([run, "--out", out, "--calibration", run], "only with --int8"),
        ([run, "--out", out, "--int8", "--calibration", run], "holds no images"),
        ([run, "--out", out, "--size", "99999x2"], "16 to 4096"),
        ([run, "--out", out, "--schema", "parts"], "does not merge"),
        ([default[1], "--out", out], "already exported"),
        ([default[1], "--out", out, "--schema", "hand"], "already exported"),
    ):
        status, _, err = cli("export", *arguments)
        assert status == 1
        assert message in err
    with pytest.raises(HandBenchError, match=r"zoo\.register"):
        export(build_tiny(14), out)
    assert list(tmp_path.iterdir()) == [run]


def test_locked_output_file_is_rejected(tmp_path):
    path = tmp_path / "busy.onnx"
    with lock_path(path), pytest.raises(HandBenchError, match=r"busy\.onnx"):
        export(make_tiny_model(), path, overwrite=True)
    assert not path.exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - {"fasthand"}))
def test_every_architecture_matches_torch(name, tmp_path):
    model, image = make_tiny_model(name, None, resolution=96, zoom=64), make_image(150, 200)
    with torch.no_grad():  # a branch that starts at zero would match whatever became of it
        for weight in model.parameters():
            if not weight.any():
                weight.normal_(0, 0.05)
    header = export(model, tmp_path / "model.onnx", frame=(150, 200))
    assert header.any_size
    assert np.mean(run_onnx_runtime(tmp_path / "model.onnx", image) == run_forward(model, image)) > 0.97


def check_networks_match(model, path):
    exported, crops = zoo.HandParser(path).model, np.stack([make_image(168, 168, seed) for seed in range(3)])
    assert exported.network_names == model.network_names
    for name in model.network_names:
        images = crops if name == "joint_head" else crops[:, :160, :160]
        expected, actual = model.run_network(name, images), exported.run_network(name, images)
        assert list(actual) == list(expected)
        for key in expected:
            np.testing.assert_allclose(actual[key], expected[key], rtol=1e-3, atol=1e-3)


def test_joint_head_is_exported_and_shares_the_weights(tmp_path):
    model = make_tiny_model(resolution=96)

    class WithJoints(type(model)):
        network_names = ("segmenter", "joint_head")

        def compute_outputs(self, name, images):
            logits = super().compute_outputs("segmenter", images)["logits"]
            return {"logits": logits} if name == "segmenter" else {"joints": logits[:, 0, :21, :3]}

    model.__class__ = WithJoints
    export(model, tmp_path / "model.onnx")
    check_networks_match(model, tmp_path / "model.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert len(metadata["hand_bench.network.joint_head"]) < model.count_params()


@pytest.mark.slow
def test_fasthand_exports_both_networks(tmp_path):
    model, crops = zoo.get("fasthand"), make_image(160, 160)[None]
    export(model, tmp_path / "model.onnx")
    check_networks_match(model, tmp_path / "model.onnx")
    assert OnnxNetwork(tmp_path / "model.estimator.onnx", "estimator")(crops)["joints"].shape == (1, 21, 3)
    assert "roi_maps" in OnnxNetwork(tmp_path / "model.onnx", "detector")(crops)
