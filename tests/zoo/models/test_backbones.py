import hashlib

import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save_file

from hand_bench.errors import HandBenchError
from zoo.registry import BUILT_IN, build_model


@pytest.fixture(autouse=True)
def hub_cache(tmp_path, monkeypatch):
    """An empty cache, offline."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    path, network = tmp_path_factory.mktemp("weights") / "model.safetensors", timm.create_model("resnet18")
    save_file(network.state_dict(), path)
    return path, network.eval()


@pytest.fixture(scope="module")
def model():
    return build_model("gcn", backbone="resnet18").eval()


def test_local_file_gives_timms_features(model, resnet18):
    path, network = resnet18
    model.load_pretrained_backbone(path)
    x = torch.randn(1, 3, 40, 40)
    torch.testing.assert_close(model.backbone(x)[-1], network.forward_features(x))


@pytest.mark.parametrize("name", ["fcn-8s", "segnet", "denseaspp"])
def test_layers_are_named_as_in_timms_weights(name):
    with torch.device("meta"):
        backbone = build_model(name).backbone
        expected = timm.create_model(backbone.repo.removeprefix("timm/")).state_dict()
    unused = ("head.", "classifier.", *(["pre_logits."] if name == "segnet" else []))
    assert {key: value.shape for key, value in backbone.network.state_dict().items()} == {
        key: value.shape for key, value in expected.items() if not key.startswith(unused)
    }


def test_timm_publishes_every_resnet_option():
    for name in BUILT_IN["gcn"].choices["backbone"]:
        assert timm.get_pretrained_cfg(f"{name}.a1_in1k").hf_hub_id == f"timm/{name}.a1_in1k"


def test_offline_error_names_repository_and_backbone_file_option(model):
    with pytest.raises(HandBenchError, match=r"model\.safetensors.*timm/resnet18\.a1_in1k.*--backbone-file"):
        model.load_pretrained_backbone()


@pytest.mark.parametrize("xet", [False, True])
def test_cached_download_is_checked(model, resnet18, hub_cache, xet):
    content, repo, commit = resnet18[0].read_bytes(), hub_cache / "models--timm--resnet18.a1_in1k", "a" * 40
    blob = repo / "blobs" / hashlib.sha256(content).hexdigest()
    for directory in ("blobs", "refs", f"snapshots/{commit}"):
        (repo / directory).mkdir(parents=True)
    (repo / "refs" / "main").write_text(commit)
    (repo / "snapshots" / commit / "model.safetensors").symlink_to(blob)
    if xet:  # the bytes then lie in a shared store, under a hash that is not their SHA-256
        blob.symlink_to(hub_cache / ("b" * 64))
    blob.write_bytes(content)
    model.load_pretrained_backbone()
    blob.write_bytes(content[:-4] + b"oops")
    with pytest.raises(HandBenchError, match="wrong checksum"):
        model.load_pretrained_backbone()
    assert not blob.exists()


def test_bad_files_are_rejected_and_change_nothing(model, resnet18, tmp_path):
    before = model.backbone.network.conv1.weight.clone()
    (tmp_path / "page").write_text("<html>Not found</html>")
    deeper = {key: torch.zeros_like(value) for key, value in resnet18[1].state_dict().items()}
    save_file({**deeper, "layer1.2.conv1.weight": torch.zeros(1)}, tmp_path / "deeper")
    for file, message in (
        ("absent", "cannot be read"),
        ("page", "cannot be read"),
        ("deeper", "another network"),
    ):
        with pytest.raises(HandBenchError, match=f"{file} .*{message}"):
            model.load_pretrained_backbone(tmp_path / file)
    assert torch.equal(model.backbone.network.conv1.weight, before)


def test_model_without_backbone_raises():
    with pytest.raises(HandBenchError, match="dabnet has no pretrained backbone"):
        build_model("dabnet").load_pretrained_backbone()
