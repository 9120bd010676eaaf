"""A model called directly."""

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import hand_bench
import zoo
from hand_bench.errors import HandBenchError
from hand_bench.evaluation.cost import count_gflops
from hand_bench.inference.pipeline import Pipeline


@pytest.fixture(scope="module")
def fingerseg():
    return zoo.get("fingerseg", pretrained=True).requires_grad_(False)


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HAND_BENCH_HOME", str(tmp_path_factory.mktemp("home")))
        return hand_bench.load("synth-finger", split="test")[0]["image"].convert("RGB")


@pytest.mark.parametrize("size", [(480, 640), (96, 128), (901, 677)])
def test_pretrained_weights_give_mask_of_predict_at_any_size(fingerseg, frame, size):
    image = frame.resize(size[::-1], Image.Resampling.BICUBIC)
    mask = fingerseg(torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255)[0].argmax(0).numpy()
    [expected] = Pipeline(fingerseg, refine=False, benchmark=True).predict_masks([image])
    hands = (expected > 1) | (mask > 1)
    assert hands.any()
    assert (mask == expected)[hands].mean() > 0.95


def test_own_size_and_cost_ignore_working_resolution(fingerseg):
    plain, images = zoo.get("fingerseg"), torch.rand(1, 3, 40, 56)
    plain.load_weights(fingerseg.get_weights())
    assert torch.equal(fingerseg(images, own_size=True), plain(images))
    assert not torch.equal(fingerseg(images), plain(images))
    assert count_gflops(fingerseg, (64, 64)) == count_gflops(plain, (64, 64))


@pytest.mark.parametrize(("low", "high"), [(0, 255), (-2.1, 2.6), (-1, 1), (0, float("nan"))])
def test_input_far_outside_0_to_1_is_rejected(fingerseg, low, high):
    with pytest.raises(HandBenchError, match=r"RGB in \[0, 1\], but got values"):
        fingerseg(low + (high - low) * torch.rand(1, 3, 32, 32))


def test_small_overshoot_is_accepted(fingerseg):
    assert fingerseg(1.2 * torch.rand(1, 3, 8, 8) - 0.1, own_size=True).isfinite().all()


def copy_through_torch_save(state, path):
    torch.save(state, path)
    return torch.load(path, weights_only=True)


def copy_through_safetensors(state, path):
    safetensors.torch.save_file(state, path)
    return safetensors.torch.load_file(path)


def copy_through_average(state, path):
    return {key: (value + value) / 2 for key, value in state.items()}


@pytest.mark.parametrize("copy", [copy_through_torch_save, copy_through_safetensors, copy_through_average])
def test_state_dict_round_trip_gives_same_logits(copy, tmp_path):
    tuned, fresh = zoo.get("dabnet.synth").requires_grad_(False), zoo.get("dabnet")
    tuned.classifier.weight += 0.01
    fresh.load_state_dict(copy(tuned.state_dict(), tmp_path / "state"))
    images = torch.rand(1, 3, 40, 56)
    assert (fresh.resolution, fresh.crop_side) == (tuned.record.resolution, tuned.record.zoom)
    assert torch.equal(fresh(images), tuned(images))
    has_history = copy is copy_through_torch_save
    assert fresh.provenance().trained_on == (tuned.provenance().trained_on if has_history else None)


def test_state_dict_inside_another_module_keeps_record(fingerseg):
    holder = torch.nn.ModuleDict({"network": zoo.get("fingerseg")})
    holder.load_state_dict(torch.nn.ModuleDict({"network": fingerseg}).state_dict())
    assert holder["network"].current_record() == fingerseg.record


def test_state_dict_without_scales_replaces_pretrained_scales():
    model = zoo.get("dabnet.synth")
    model.load_state_dict(zoo.get("dabnet").state_dict())
    assert (model.resolution, model.crop_side) == (None, None)


def test_training_mode_runs_at_input_size():
    model, sizes = zoo.get("dabnet.synth").train(), []
    model.stem.register_forward_pre_hook(lambda layer, inputs: sizes.append(inputs[0].shape[2:]))
    model(torch.rand(2, 3, 48, 40))
    assert sizes == [(48, 40)]


def test_repr_names_weights_and_training_data():
    model = zoo.get("dabnet.synth")
    assert "weights='dabnet.synth', trained_on=['imagenet', 'synth-finger']" in repr(model)
    model.classifier.weight.data += 1
    assert "weights=unsaved, trained_on=['imagenet', 'synth-finger', 'unrecorded']" in repr(model)
    assert "weights=no record" in repr(zoo.get("dabnet"))
