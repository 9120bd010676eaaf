"""Write a FingerSeg whose low branch holds ImageNet's ResNet-18, to give to `hand-bench train --init`.

    python scripts/start_from_resnet18.py runs/imagenet --backgrounds runs/backgrounds

From 1/8 on, FingerSeg's low branch has the shapes of ResNet-18's first three stages, each at twice the
stride. So those are copied, and the layers before them learn, on rendered crops, to give what ResNet-18's
first block gives for the image at half the size.
"""

import argparse
import shlex
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import nn

import zoo
from hand_bench.render import Backgrounds, render_crop
from hand_bench.runtime.terminal import track_progress
from zoo.losses import cross_entropy
from zoo.models.base import Objective
from zoo.record import Training
from zoo.training.optimizers import make_optimizers
from zoo.training.recipes import get_recipe

STEPS, BATCH, FRAMES, SIZE = 400, 16, 640, 64
FIRST_SEED = 500_000
WEIGHT_RMS = 0.06


def copy_block(destination: nn.Module, source: nn.Module) -> None:
    """Both list their convolutions and norms in the same order."""
    for tensor, value in zip(destination.state_dict().values(), source.state_dict().values(), strict=True):
        tensor.copy_(value)
    # The norm that follows undoes a weight's size, which therefore only sets how fast it learns.
    layers: list[Any] = [
        layer for layer in destination.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)
    ]
    for convolution, norm in zip(layers[::2], layers[1::2], strict=True):
        factor = WEIGHT_RMS / convolution.weight.detach().square().mean().sqrt()
        convolution.weight.data *= factor
        norm.running_mean *= factor
        norm.running_var *= factor**2


def fit_stem(model: Any, resnet: Any, backgrounds: Backgrounds | None) -> float:
    """Train the stem, and return the fraction of the teacher's variance that it leaves unexplained."""
    stem: Any = nn.Sequential(*model.trunk[:4], model.trunk[4][0]).train()
    teacher = nn.Sequential(resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool, resnet.layer1[0])
    pixels = np.stack([render_crop(FIRST_SEED + i, backgrounds=backgrounds).image for i in range(FRAMES)])
    images = model.normalise(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    with torch.no_grad():
        sample = teacher(F.avg_pool2d(images[:64], 2))
        mean, deviation = sample.mean((0, 2, 3)), sample.std((0, 2, 3)) + 0.1 * sample.std()
        for norm in (stem[-1].body[1][1], stem[-1].shortcut[1]):
            norm.weight.copy_(deviation / 2)
            norm.bias.copy_(mean / 2)
    recipe = get_recipe("default", optimiser="muon", learning_rate=1e-2)
    # Only the stem gets gradients, so the optimizers skip the rest.
    optimizers, errors = make_optimizers(Objective(model, cross_entropy), recipe), []
    for step in track_progress(range(STEPS), "Fitting the stem", STEPS):
        top, left = torch.randint(images.shape[2] - SIZE, (2,))
        batch = images[torch.randint(FRAMES, (BATCH,)), :, top : top + SIZE, left : left + SIZE]
        batch = batch.contiguous(memory_format=torch.channels_last)
        with torch.no_grad():
            target = teacher(F.avg_pool2d(batch, 2))
        error = ((F.leaky_relu(stem(batch), 0.02) - target) / deviation[:, None, None]).square().mean()
        error.backward()
        errors.append(error.item())
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = recipe.learning_rate_at(step / STEPS)
            optimizer.step()
            optimizer.zero_grad()
    return float(np.mean(errors[-20:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--backgrounds", type=Path)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    model: Any = zoo.get("fingerseg")
    resnet: Any = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    started = time.process_time()
    copy_block(model.trunk[4][2], resnet.layer1[1])
    for stage, layer in ((model.low3, resnet.layer2), (model.low4, resnet.layer3)):
        copy_block(stage[0], layer[0])
        copy_block(stage[2], layer[1])
    # Until it has learnt something, the high branch should not disturb what was copied.
    for fusion in (model.fusion3, model.fusion4):
        nn.init.constant_(fusion.down[-1][1].weight, 0.1)
    error = fit_stem(model, resnet, arguments.backgrounds and Backgrounds(arguments.backgrounds))

    command = shlex.join(["python", "scripts/start_from_resnet18.py", *sys.argv[1:]])
    minutes = round((time.process_time() - started) / 60, 2)
    run = Training(
        command=command, dataset="synth-finger", samples=STEPS * BATCH, minutes=minutes, hardware="1 CPU core"
    )
    model.record = model.make_blank_record(arguments.out.name).replace(pretraining="imagenet", training=[run])
    zoo.save(model, arguments.out)
    print(f"Wrote {arguments.out}. The stem leaves {error:.0%} of the variance unexplained.")


if __name__ == "__main__":
    main()
