"""SegNet: VGG-16 and its mirror image, which puts each value back where pooling found it."""

from collections.abc import Iterable
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.models.layers.backbones import VGG16
from zoo.models.layers.blocks import conv, conv_bn_relu, get_spatial_size


class Switches(NamedTuple):
    """Where pooling found each maximum, in a map of `size`."""

    indices: Tensor
    size: tuple[int, int]

    def unpool(self, x: Tensor) -> Tensor:
        """`max_unpool2d` as a scatter, which fvcore can trace."""
        x = x.flatten(2)
        blank = x.new_zeros(*x.shape[:2], self.size[0] * self.size[1])
        return blank.scatter(2, self.indices.flatten(2), x).unflatten(2, self.size)


class SegNet(SegmentationModel):
    classifiers = ("decoder.0.1",)

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.backbone = VGG16(batch_norm=True)
        self.decoder, outputs = nn.ModuleList(), 0
        for width, depth in VGG16.STAGES:
            last = conv_bn_relu(width, outputs, 3) if outputs else conv(width, len(schema), 3, bias=True)
            self.decoder.append(
                nn.Sequential(*(conv_bn_relu(width, width, 3) for _ in range(depth - 1)), last)
            )
            outputs = width

    def encode(self, x: Tensor, stages: Iterable[int], switches: dict[int, Switches]) -> Tensor:
        """Run these stages of the encoder, and add their pooling indices to `switches`."""
        for stage in stages:
            x = self.backbone(x, stage)
            size = get_spatial_size(x)
            x, indices = F.max_pool2d(x, 2, ceil_mode=True, return_indices=True)
            switches[stage] = Switches(indices, size)
        return x

    def decode(self, x: Tensor, stages: Iterable[int], switches: dict[int, Switches]) -> Tensor:
        for stage in stages:
            x = self.decoder[stage](switches[stage].unpool(x))
        return x

    def segment(self, x: Tensor) -> Tensor:
        switches: dict[int, Switches] = {}
        return self.decode(self.encode(x, range(5), switches), reversed(range(5)), switches)
