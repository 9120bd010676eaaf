"""The cases on CUDA run only where there is a GPU."""

import json
import sys
from contextlib import nullcontext

import pandas as pd
import pytest
import torch
from torch import nn

import zoo
from zoo.training import devices, loop, task
from zoo.training.recipes import get_recipe

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("architecture", "recipe", "stage"),
    [
        ("fingerseg", "gpu", "all"),
        ("pidnet-s", "fingerseg-rhd", "all"),
        ("msdb-fcn-r18", "gpu", "parsing"),
        ("dinov2-s", "dinov2-gpu", "all"),
    ],
)
def test_step_never_reads_from_its_device(make_trainer, monkeypatch, architecture, recipe, stage):
    """The `meta` device holds no values, so a stray CPU tensor or an `.item()` raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it has no autocast
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda _: None)
    is_sgd = recipe == "fingerseg-rhd"  # fused SGD has no `meta` kernel
    trainer, batches = make_trainer(
        zoo.get(architecture), get_recipe(recipe, cuda_graph=not is_sgd), stage, "meta"
    )
    loss = trainer.update_weights(batches, 0.01 if is_sgd else torch.zeros((), device="meta"))
    assert (loss.is_meta, loss.shape) == (True, ())
    assert all(optimizer.state for optimizer in trainer.optimizers)


@requires_gpu
@pytest.mark.parametrize("optimiser", ["muon", "adam", "sgd"])
def test_cuda_graph_gives_the_eager_losses(train, frames, tmp_path, optimiser):
    settings = {"optimiser": optimiser, "precision": "float32"}
    for name in ("eager", "graph"):
        train(frames, tmp_path / name, settings=settings | {"cuda_graph": name == "graph"}, steps=70)
    eager, graph = (pd.read_csv(tmp_path / name / "metrics.csv")["loss"] for name in ("eager", "graph"))
    assert graph.tolist() == pytest.approx(eager.tolist(), rel=0.05)


def test_strided_convolution_of_one_pixel_has_correct_bfloat16_gradient():
    torch.manual_seed(0)
    layer = nn.Conv2d(64, 64, 3, 2, 1, bias=False).to(memory_format=torch.channels_last)
    x = torch.randn(4, 64, 1, 1).contiguous(memory_format=torch.channels_last)
    (expected,) = torch.autograd.grad(layer(x).sum(), layer.weight)
    for _ in range(3):
        torch.full((2**15,), torch.nan)  # left in the memory that the gradient gets
        with devices.enable_autocast("bfloat16", torch.device("cpu")):
            y = layer(x)
        torch.testing.assert_close(torch.autograd.grad(y.sum(), layer.weight)[0], expected)


def test_sync_interval_does_not_change_weights_or_metrics(train, frames, tmp_path, monkeypatch):
    options = {"steps": 25, "validations": 2}
    often = train(frames, tmp_path / "often", **options)
    reads, mean = [], loop.Loop._average_over_processes
    monkeypatch.setattr(loop, "_STEPS_PER_SYNC", {})
    monkeypatch.setattr(
        loop.Loop,
        "_average_over_processes",
        lambda self, values: reads.append(self.progress.step) or mean(self, values),
    )
    assert train(frames, tmp_path / "seldom", **options).record.sha256 == often.record.sha256
    assert reads == [10, 13, 20, 25]
    first, second = (pd.read_csv(tmp_path / name / "metrics.csv") for name in ("often", "seldom"))
    pd.testing.assert_frame_equal(first.drop(columns="seconds"), second.drop(columns="seconds"))


@pytest.mark.parametrize(
    ("precision", "dtype", "products"),
    [("float32", torch.float32, "ieee"), ("bfloat16", torch.bfloat16, "tf32")],
)
def test_the_precision_is_used_and_recorded(train, frames, tmp_path, monkeypatch, precision, dtype, products):
    def get_backend_flags():
        cudnn = torch.backends.cudnn
        return cudnn.benchmark, cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision

    seen, before, make = set(), get_backend_flags(), task.make_criterion

    def make_recording_criterion(*arguments):
        criterion = make(*arguments)
        return lambda logits, target: (
            seen.add((logits.dtype, get_backend_flags())) or criterion(logits, target)
        )

    monkeypatch.setattr(task, "make_criterion", make_recording_criterion)
    model = train(frames, tmp_path, settings={"precision": precision})
    assert seen == {(dtype, (False, products, products))}
    assert get_backend_flags() == before
    assert model.record.training[-1].precision == precision
    assert json.loads((tmp_path / "run.json").read_text())["precision"] == precision


def test_cpu_training_preserves_rng_state(train, frames, tmp_path, monkeypatch):
    before, seeded = torch.get_rng_state(), []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    train(frames, tmp_path, device="cpu")
    assert seeded == []
    assert torch.equal(torch.get_rng_state(), before)


@requires_gpu
def test_gpu_generator_is_seeded_then_restored():
    gpu, previous = torch.device("cuda", 0), torch.cuda.get_rng_state()
    with devices.fork_generators(gpu):
        devices.seed_generators(5, gpu)
        expected = torch.rand(3, device=gpu, generator=torch.Generator(gpu).manual_seed(5))
        assert torch.equal(torch.rand(3, device=gpu), expected)
    assert torch.equal(torch.cuda.get_rng_state(), previous)
