"""What every architecture must do."""

import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import torch

from hand_bench.errors import HandBenchError
from hand_bench.schemas import IGNORE, Schema
from zoo.losses import cross_entropy
from zoo.models.layers.backbones import Backbone
from zoo.models.layers.blocks import resize
from zoo.registry import BUILT_IN, PRETRAINING, build_model

MANUAL = Path(__file__).parents[3] / "docs" / "models.md"
SEGMENTERS = [name for name in BUILT_IN if name != "fasthand"]
HANDS = ["left_thumb", "left_palm", "right_palm"]


def criterion(logits, target):
    return cross_entropy(resize(logits, target.shape[1:]), target)


def build_light(name, schema=None):
    """The same code on the smallest backbone, where there is a choice."""
    lightest = {"backbone": "resnet18", "samples": 2}
    return build_model(
        name, schema, **{option: lightest[option] for option in lightest.keys() & BUILT_IN[name].choices}
    )


def make_frames(classes, height, width):
    """Two frames of a left and a right block, each with a colour of its own."""
    target = torch.zeros(2, height, width, dtype=torch.long)
    target[0, : height // 2, : width // 2] = target[1, height // 2 :, width // 2 :] = 3
    target[0, height // 2 :, width // 2 :] = target[1, : height // 2, width // 2 :] = classes - 1
    images = torch.stack([target == 0, target == 3, target == classes - 1], 1) * 0.8
    return images + 0.2 * torch.rand(2, 3, height, width), target


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", SEGMENTERS)
def test_odd_sizes_gradients_and_cost(name):
    model = build_light(name)
    classes = len(model.schema)
    objective = model.objective(criterion).train()
    with torch.no_grad():  # A gate that starts at zero holds back the first step's gradient.
        for parameter in objective.parameters():
            if parameter.ndim == 1 and not parameter.any():
                parameter.fill_(0.1)
    images, target = make_frames(classes, 35, 41)
    target[:, 0] = IGNORE
    objective(images, target).backward()
    cancelled = find_biases_before_batch_norm(objective)
    for key, parameter in objective.named_parameters():
        if parameter.requires_grad:
            assert parameter.grad is not None, key
            assert parameter.grad.isfinite().all(), key
            assert parameter.grad.any() or parameter in cancelled, key

    assert model.count_gflops((17, 33)) > 0
    for size in ((17, 33), (1, 2)):
        with torch.no_grad():
            logits = model.eval()(torch.rand(1, 3, *size))
        assert logits.shape == (1, classes, *size)
        assert logits.isfinite().all()


def find_biases_before_batch_norm(module):
    """The originals have some. The norm subtracts them again, so their gradient is zero but for rounding."""
    return {
        layer.bias
        for block in module.modules()
        if isinstance(block, torch.nn.Sequential)
        for layer, following in pairwise(block)
        if isinstance(layer, torch.nn.Conv2d) and isinstance(following, torch.nn.BatchNorm2d)
    }


@pytest.mark.parametrize("name", SEGMENTERS)
def test_registry_and_model_describe_backbone_and_classifier(name):
    with torch.device("meta"):  # the layers' shapes are enough
        model, wider = (
            build_light(name, Schema("own", ["background", *hands])) for hands in (HANDS[1:], HANDS)
        )
    backbones = [layer.repo for layer in model.modules() if isinstance(layer, Backbone)]
    datasets = [{"in1k": "imagenet", "lvd142m": "lvd-142m"}[re.split("[._]", repo)[-1]] for repo in backbones]
    assert datasets == [data for data in PRETRAINING if data == BUILT_IN[name].pretraining]
    shapes = {key: tensor.shape for key, tensor in wider.state_dict().items()}
    growing = {
        key: [axis for axis, length in enumerate(tensor.shape) if shapes[key][axis] == length + 1]
        for key, tensor in model.state_dict().items()
    }
    assert model.class_axes() == {key: axes for key, axes in growing.items() if axes}


@pytest.mark.parametrize("name", ["ddrnet23-slim", "fingerseg", "pidnet-s", "fast-scnn", "dabnet"])
@torch.no_grad()
def test_sizes_that_strides_round_up(name):
    assert build_model(name).eval()(torch.rand(1, 3, 100, 100)).shape == (1, 14, 100, 100)


@pytest.mark.parametrize(
    "name", ["fingerseg", "pidnet-s", "fast-scnn", "deeplabv3", "pspnet", "msdb-fcn-r18"]
)
@torch.no_grad()
def test_batch_of_one_trains_through_global_pooling(name):
    model = build_light(name)
    images, target = make_frames(len(model.schema), 40, 40)
    assert model.objective(criterion).train()(images[:1], target[:1]).isfinite()


@torch.no_grad()
def test_bayesian_segnet_gives_image_one_result_from_samples_that_differ():
    model, images = build_model("bayesian-segnet", samples=2).eval(), torch.rand(2, 3, 16, 16)
    logits = model(images)
    assert torch.equal(model(images), logits)
    torch.testing.assert_close(logits.exp().sum(1), torch.ones(2, 16, 16))
    first, second = (model.dropouts[0](torch.ones(1, 256, 9, 9), sample) for sample in range(2))
    assert first.mean() == pytest.approx(1, abs=0.05)
    assert (first != second).float().mean() == pytest.approx(0.5, abs=0.05)


def test_pidnet_takes_ddrnets_trunk_by_name():
    ddrnet, pidnet = build_model("ddrnet23-slim").state_dict(), build_model("pidnet-s").state_dict()
    shared = [key for key in ddrnet if key.startswith(("trunk", "high", "low"))]
    assert len(shared) > 100
    assert all(pidnet[key].shape == ddrnet[key].shape for key in shared)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("fingersegg", {}, "Did you mean 'fingerseg'"),
        ("fingerseg", {"ebff": False}, "Did you mean 'ebf'"),
        ("fingerseg", {"ebf": "false"}, "Choose from: True, False"),
        ("dabnet", {"width": 2}, "takes no options"),
    ],
)
def test_mistyped_names_and_options(name, options, message):
    with pytest.raises(HandBenchError, match=message):
        build_model(name, **options)


def test_wrong_input_and_stage():
    model = build_model("fast-scnn")
    with pytest.raises(HandBenchError, match="N x 3 x H x W floats"):
        model(torch.zeros(1, 3, 8, 8, dtype=torch.uint8))
    with pytest.raises(HandBenchError, match="training stage 'mask'"):
        model.objective(criterion, "mask")


def test_reading_registry_imports_no_torch():
    code = "import sys, zoo.registry; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
@torch.no_grad()
def test_benchmark_sizes_and_manuals_figures(name):
    model = build_model(name).eval()
    gflops, logits = model.count_gflops((480, 640)), model(torch.rand(1, 3, 320, 320))
    assert logits.shape[2:] == (320, 320)
    assert logits.isfinite().all()
    row = re.search(rf"^\| `{name}` \| ([\d.]+) \| ([\d.]+) \|", MANUAL.read_text("utf-8"), re.MULTILINE)
    assert row.groups() == (f"{model.count_params() / 1e6:.3f}", f"{gflops:.2f}")


@pytest.mark.slow
@pytest.mark.parametrize("name", SEGMENTERS)
def test_overfits_two_frames(name):
    model = build_light(name)
    images, target = make_frames(len(model.schema), 32, 32)
    objective = model.objective(criterion).train()
    # FCN-8s, DINOv2 and RefineNet's decoder have no batch norm, so they get a lower rate.
    rate = 2e-4 if name in ("fcn-8s", "refinenet", "dinov2-s") else 2e-3
    optimiser = torch.optim.Adam(objective.parameters(), rate, fused=True)
    for step in range(1, 101):
        optimiser.zero_grad()
        objective(images, target).backward()
        optimiser.step()
        if step % 5 == 0:
            with torch.no_grad():
                accuracy = (model(images).argmax(1) == target).float().mean()
            if accuracy > 0.9:
                break
    assert accuracy > 0.9  # Background alone scores 0.5.
