"""`fasthand` and the joint head of `dinov2-s`, as zoo models."""

import copy
import pickle
import sys

import numpy as np
import onnx.parser
import pytest
import safetensors.torch
import timm
import torch

import zoo
from hand_bench import HandBenchError
from hand_bench.inference.model_interface import DETECTOR, ESTIMATOR, JOINT_HEAD, SEGMENTER
from zoo import pretrained
from zoo.factory import load_for_inference
from zoo.models import dinov2
from zoo.models.joint_head import JointHead

CROPS = np.random.default_rng(0).integers(0, 256, (1, 168, 168, 3), np.uint8)


@pytest.fixture(scope="module")
def fasthand():
    return zoo.get("fasthand")


def test_cost_counts_both_networks(fasthand):
    assert fasthand.count_params() == sum(
        weight.numel()
        for network in (fasthand.detector, fasthand.estimator)
        for weight in network.parameters()
    )
    parts = fasthand.count_gflops((64, 96), DETECTOR), fasthand.count_gflops((160, 160), ESTIMATOR)
    assert min(parts) > 0
    assert fasthand.count_gflops((60, 90)) == pytest.approx(sum(parts))


def test_save_and_load_keep_both_networks(fasthand, tmp_path):
    zoo.save(fasthand, tmp_path)
    loaded = zoo.get(tmp_path)
    for name in (DETECTOR, ESTIMATOR):
        expected = fasthand.run_network(name, CROPS[:, :160, :160])
        np.testing.assert_equal(loaded.run_network(name, CROPS[:, :160, :160]), expected)


def test_imagenet_weights_reach_both_backbones(fasthand, tmp_path):
    published, model = timm.create_model("mobilenetv2_100"), copy.deepcopy(fasthand)
    safetensors.torch.save_file(published.state_dict(), tmp_path / "model.safetensors")
    model.load_pretrained_backbone(tmp_path / "model.safetensors")
    for network, last_stage in ((model.detector, 5), (model.estimator, 6)):
        layers = torch.nn.Sequential(published.conv_stem, published.bn1, published.blocks[: last_stage + 1])
        torch.testing.assert_close(list(network.backbone.parameters()), list(layers.parameters()))


def test_unsupported_schema_and_training_call_raise(fasthand):
    with pytest.raises(HandBenchError, match="only in schema 'finger', got 'parts'"):
        zoo.get("fasthand", schema="parts")
    with pytest.raises(HandBenchError, match=r"no gradient.*zoo\.train"):
        copy.deepcopy(fasthand).train()(torch.rand(1, 3, 32, 32))


def test_joint_head_is_attached_only_while_backbone_is_unchanged(tmp_path, monkeypatch):
    model, head = zoo.get("dinov2-s").requires_grad_(False), JointHead().eval()
    monkeypatch.setattr(dinov2, "JOINT_HEAD_FILE", tmp_path / "joint_head.safetensors")
    dinov2.JOINT_HEAD_FILE.write_bytes(model.serialize_joint_head(head.state_dict()))
    crops = model.normalise(torch.from_numpy(CROPS).permute(0, 3, 1, 2) / 255)
    expected = head(model.backbone(crops), crops)["joints"].detach()
    np.testing.assert_allclose(model.run_network(JOINT_HEAD, CROPS)["joints"], expected, atol=1e-3)
    assert not any("joint" in key for key in model.state_dict())

    model.head[2].weight += 1
    assert pickle.loads(pickle.dumps(model)).network_names == (SEGMENTER, JOINT_HEAD)
    model.backbone.network.blocks[7].mlp.fc1.weight.data += 1e-6
    assert model.network_names == (SEGMENTER,)
    with pytest.raises(HandBenchError, match="no longer fits"):
        model.run_network(JOINT_HEAD, CROPS)


def test_graphs_beside_weights_are_preferred_on_cpu(fasthand, tmp_path, monkeypatch):
    directory = tmp_path / "fasthand.synth"
    record = zoo.save(fasthand, directory)
    monkeypatch.setattr(pretrained, "WEIGHTS_DIRECTORY", tmp_path)
    assert load_for_inference("fasthand").runtime.startswith("torch")
    for name in (DETECTOR, ESTIMATOR):
        header = '<ir_version: 8, opset_import: ["" : 17]> network (uint8[N, H, W, 3] images)'
        graph = onnx.parser.parse_model(
            f"{header} => (float[N, H, W, 3] {name}) {{ {name} = Cast<to=1>(images) }}"
        )
        onnx.save(graph, directory / f"{name}.onnx")
    graphs = pickle.loads(pickle.dumps(load_for_inference("FastHand", "cpu")))
    for name in graphs.network_names:
        np.testing.assert_equal(graphs.run_network(name, CROPS), {name: CROPS})
    assert graphs.provenance().weights_sha256 == record.sha256
    assert (graphs.resolution, graphs.crop_side) == (fasthand.resolution, fasthand.crop_side)
    assert load_for_inference("fasthand", "cuda").runtime.startswith("torch")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert load_for_inference("fasthand").runtime.startswith("torch")
