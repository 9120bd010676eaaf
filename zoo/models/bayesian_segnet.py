"""Bayesian SegNet: dropout on SegNet's six innermost stages, averaged over samples at evaluation."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.layers.blocks import crop_like, get_spatial_size
from zoo.models.segnet import SegNet, Switches


class SampledDropout(nn.Module):
    """Dropout of one half. At evaluation each sample tiles a fixed mask, so an image has one result."""

    TILE = 8
    masks: Tensor

    def __init__(self, width: int, samples: int, seed: int) -> None:
        super().__init__()
        # RandomState's stream is frozen across versions, so the masks need not be stored in a checkpoint.
        kept = np.random.RandomState(seed).random_sample((samples, width, self.TILE, self.TILE)) < 0.5
        self.register_buffer("masks", 2 * torch.from_numpy(kept).float(), persistent=False)

    def forward(self, x: Tensor, sample: int) -> Tensor:
        if self.training:
            return F.dropout(x, 0.5)
        tiles = (-(-length // self.TILE) for length in get_spatial_size(x))
        return x * crop_like(self.masks[sample].repeat(1, *tiles), x)


class BayesianSegNet(SegNet):
    def __init__(self, schema: Schema, samples: int) -> None:
        super().__init__(schema)
        self.samples = samples
        self.dropouts = nn.ModuleList(
            SampledDropout(width, samples, seed) for seed, width in enumerate((256, 512, 512, 512, 256, 128))
        )

    def sample(self, x: Tensor, switches: dict[int, Switches], sample: int) -> Tensor:
        """One pass from the first dropout to the logits."""
        dropouts = iter(self.dropouts)
        x = next(dropouts)(x, sample)
        for stage in (3, 4):
            x = next(dropouts)(self.encode(x, [stage], switches), sample)
        for stage in (4, 3, 2):
            x = next(dropouts)(self.decode(x, [stage], switches), sample)
        return self.decode(x, (1, 0), switches)

    def segment(self, x: Tensor) -> Tensor:
        switches: dict[int, Switches] = {}
        x = self.encode(x, range(3), switches)
        if self.training:
            return self.sample(x, switches, 0)
        total = self.sample(x, switches, 0).softmax(1)
        for sample in range(1, self.samples):
            total = total + self.sample(x, switches, sample).softmax(1)
        return (total / self.samples).clamp(min=torch.finfo(total.dtype).tiny).log()
