import pytest
import torch
from torch import nn

import zoo
from zoo.registry import ARCHITECTURES
from zoo.training.objectives import DistillationObjective, make_criterion
from zoo.training.sources.augmentation import Augmentation
from zoo.training.sources.base import BatchSource
from zoo.training.sources.targets import CROPS, Batch, Targets
from zoo.training.trainer import Trainer

SMALL = {"batch_size": 2, "zoom_batch_size": 2, "resolution": 64, "zoom": 32}


@pytest.fixture
def tiny():
    """The name of a registered network that trains in milliseconds."""

    @zoo.register("tiny")
    def build(classes):
        return nn.Sequential(
            nn.Conv2d(3, 32, 3, stride=2, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.Conv2d(32, 32, 1),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Conv2d(32, classes, 1),
        )

    yield "tiny"
    del ARCHITECTURES["tiny"]


@pytest.fixture
def train(tiny):
    """`zoo.train` for two small steps, by default of the tiny network and without validation."""

    def run_training(frames, out, architecture=tiny, settings=None, **options):
        options = {"steps": 2, "validations": 0, "workers": 0} | options
        return zoo.train(architecture, frames, out, settings=SMALL | (settings or {}), **options)

    return run_training


@pytest.fixture
def make_trainer():
    """Return a trainer, and one step's batches: random images with masks of `class_id`."""

    def build_trainer(model, recipe, stage="all", device="cpu", teacher=None, class_id=2):
        torch.manual_seed(0)
        device, source = torch.device(device), BatchSource(recipe, 0, model.schema, model.schema)
        objective = model.to(device).objective(make_criterion(recipe, model.schema), stage)
        objective = DistillationObjective(objective, teacher) if teacher else objective
        images, masks = torch.randint(256, (4, 64, 64, 3)), torch.full((4, 64, 64), class_id)
        batch = Batch(images.to(device, torch.uint8), Targets(masks.to(device, torch.uint8)))
        return Trainer(objective, Augmentation(source, recipe, device), recipe, device), {CROPS: batch}

    return build_trainer


@pytest.fixture
def small_arguments():
    return [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]


@pytest.fixture
def frames(blocks, make_dataset):
    return make_dataset({f"frame{i}": blocks(i, classes=2) for i in range(12)}, "hand", "train")


@pytest.fixture
def root(frames, tmp_path):
    """The same frames as a directory of images and masks."""
    for kind in ("image", "mask"):
        (tmp_path / f"data/train/{kind}s").mkdir(parents=True)
        for sample in frames:
            sample[kind].save(tmp_path / f"data/train/{kind}s/{sample['id']}.png")
    return tmp_path / "data"


@pytest.fixture
def stop_at(monkeypatch):
    """`stop_at(n)` interrupts the nth training step from now, and returns the list of steps so far."""

    def set_interrupt(number):
        step, calls = Trainer.run_step, []

        def run_counted_step(*arguments):
            calls.append(None)
            loss = step(*arguments)
            if len(calls) == number:
                raise KeyboardInterrupt
            return loss

        monkeypatch.setattr(Trainer, "run_step", run_counted_step)
        return calls

    return set_interrupt
