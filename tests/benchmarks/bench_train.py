"""`zoo.train` beside a bare loop that loads, and steps on, the same batches of stored frames.

python tests/benchmarks/bench_train.py [MODEL [STEPS]]

MODEL is an architecture. By default it is `unet`, a plain module that this file registers.
"""

import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from torch import nn

import hand_bench
import zoo
from hand_bench.data.registry import DatasetOptions
from zoo.training.devices import select_precision
from zoo.training.objectives import make_criterion
from zoo.training.optimizers import make_optimizers
from zoo.training.recipes import RECIPES
from zoo.training.run_directory import RunDirectory
from zoo.training.sources.augmentation import Augmentation
from zoo.training.sources.stored import StoredSource
from zoo.training.sources.training_data import open_dataset

WARM_UP = 10
RECIPE = RECIPES["default"]


def make_block(inputs, outputs, stride=1):
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()),
        *(nn.Conv2d(outputs, outputs, 3, 1, 1), nn.BatchNorm2d(outputs), nn.ReLU()),
    )


@zoo.register("unet")
class UNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.fine = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), make_block(16, 32, 2))
        self.coarse = nn.Sequential(make_block(32, 64, 2), make_block(64, 128, 2), nn.Conv2d(128, 32, 1))
        self.head = nn.Sequential(make_block(64, 32), nn.Conv2d(32, classes, 1))

    def forward(self, x):
        fine = self.fine(x)
        coarse = nn.functional.interpolate(self.coarse(fine), fine.shape[2:])
        return self.head(torch.cat([fine, coarse], 1))


def time_bare_loop(name, frames, steps):
    """The time to load the batches, and the time to step on them with nothing of the trainer around it."""
    model = zoo.get(name)
    data = open_dataset(frames, "train", DatasetOptions()).split(0)
    source = StoredSource(RECIPE, 0, data.schema, data.frames, data.image_sizes)
    augment = Augmentation(source, RECIPE, torch.device("cpu"))
    criterion = make_criterion(RECIPE, model.schema)
    objective = model.objective(criterion).train()
    loaded = [(source[n], time.perf_counter()) for n in range(steps)]
    loading = loaded[-1][1] - loaded[WARM_UP - 1][1]
    if name == "unet":
        loss_of = lambda x, y: criterion(model.module(model.normalise(x.contiguous())), y)  # noqa: E731
    else:
        loss_of = objective.to(memory_format=torch.channels_last)
    mixed = select_precision("auto", torch.device("cpu")) == "bfloat16"
    optimizers, times = make_optimizers(objective, RECIPE), []
    for batches, _ in loaded:
        for kind, batch in batches.items():
            images, masks = augment(kind, batch)
            with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
                loss = loss_of(images.contiguous(memory_format=torch.channels_last), masks)
            loss.backward()
        for optimizer in optimizers:
            with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
                optimizer.step()
            optimizer.zero_grad()
        times.append(time.perf_counter())
    return loading, times[-1] - times[WARM_UP - 1]


def time_training(name, frames, steps):
    """The steps after the warm-up, with their share of one checkpoint a minute."""
    with tempfile.TemporaryDirectory() as path:
        model = zoo.train(name, frames, path, steps=steps, recipe="default", device="cpu", validations=0)
        seconds = pd.read_csv(Path(path, "metrics.csv"), index_col="step")["seconds"]
        state, started = torch.load(Path(path, "checkpoint.pt")), time.perf_counter()
        RunDirectory(path).save_checkpoint(state)
        zoo.save(model, path, overwrite=True)
        return (seconds[steps] - seconds[WARM_UP]) * (1 + (time.perf_counter() - started) / 60)


if __name__ == "__main__":
    name = sys.argv[1] if sys.argv[1:] else "unet"
    steps = int(sys.argv[2]) if sys.argv[2:] else 30
    frames = hand_bench.load("synth-finger", split="val").select(range(48))
    trained, (loading, bare) = time_training(name, frames, steps), time_bare_loop(name, frames, steps)
    print(f"{name}: {trained / (steps - WARM_UP):.2f} s a step")
    print(f"{(loading + bare) / trained:.0%} of the speed of a bare loop that loads its batches")
    print(f"{bare / trained:.0%} of the speed of one whose batches are ready in memory")
