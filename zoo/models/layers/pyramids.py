"""Context from pooling at several scales."""

import math

import torch
from torch import Tensor, nn

from zoo.models.layers.blocks import PaddedAvgPool, bn_relu_conv, conv_bn_relu, get_spatial_size, resize


class _WindowPyramid(nn.Module):
    """Averages over windows of 5, 9 and 17 cells and over the whole map; subclasses merge them."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        pools = [PaddedAvgPool(2 * stride + 1, stride, padding=stride) for stride in (2, 4, 8)]
        self.unpooled = bn_relu_conv(inputs, width)
        self.pooled = nn.ModuleList(
            nn.Sequential(pool, bn_relu_conv(inputs, width)) for pool in (*pools, nn.AdaptiveAvgPool2d(1))
        )
        self.compress = bn_relu_conv(5 * width, outputs)
        self.shortcut = bn_relu_conv(inputs, outputs)

    def merge(self, unpooled: Tensor, pooled: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        scales = self.merge(
            self.unpooled(x), [resize(branch(x), get_spatial_size(x)) for branch in self.pooled]
        )
        return self.compress(torch.cat(scales, 1)) + self.shortcut(x)


class DAPPM(_WindowPyramid):
    """Deep Aggregation Pyramid Pooling Module: each scale builds on the one before."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__(inputs, width, outputs)
        self.blend = nn.ModuleList(bn_relu_conv(width, width, 3) for _ in self.pooled)

    def merge(self, unpooled: Tensor, pooled: list[Tensor]) -> list[Tensor]:
        scales = [unpooled]
        for blend, scale in zip(self.blend, pooled, strict=True):
            scales.append(blend(scale + scales[-1]))
        return scales


class PAPPM(_WindowPyramid):
    """The parallel form: each scale builds on the unpooled map, in one grouped convolution."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__(inputs, width, outputs)
        self.blend = bn_relu_conv(4 * width, 4 * width, 3, groups=4)

    def merge(self, unpooled: Tensor, pooled: list[Tensor]) -> list[Tensor]:
        return [unpooled, self.blend(torch.cat([scale + unpooled for scale in pooled], 1))]


class BinPyramid(nn.Module):
    """PSPNet's pyramid: the input beside its averages in 1, 2, 3 and 6 bins a side. Doubles the width."""

    BINS = (1, 2, 3, 6)

    def __init__(self, width: int, *, align_corners: bool = False) -> None:
        super().__init__()
        self.align_corners = align_corners
        self.reduce = nn.ModuleList(conv_bn_relu(width, width // 4) for _ in self.BINS)

    def forward(self, x: Tensor) -> Tensor:
        scales = [
            resize(reduce(average_in_bins(x, bins)), get_spatial_size(x), align_corners=self.align_corners)
            for bins, reduce in zip(self.BINS, self.reduce, strict=True)
        ]
        return torch.cat([x, *scales], 1)


def average_in_bins(x: Tensor, bins: int) -> Tensor:
    """`adaptive_avg_pool2d` as means of slices, because ONNX has no pooling into uneven bins."""
    for dim, length in zip((2, 3), get_spatial_size(x), strict=True):
        spans = [(i * length // bins, math.ceil((i + 1) * length / bins)) for i in range(bins)]
        x = torch.cat([x.narrow(dim, start, end - start).mean(dim, True) for start, end in spans], dim)
    return x
