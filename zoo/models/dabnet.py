"""DABNet: depthwise asymmetric bottlenecks, with the image fed in again at every scale."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.models.layers.blocks import BatchNorm, PaddedAvgPool, Pair, PReLU, conv


def bn_prelu(width: int) -> nn.Sequential:
    return nn.Sequential(BatchNorm(width, eps=1e-3), PReLU(width))


def conv_bn_prelu(inputs: int, outputs: int, kernel: Pair, **settings: Any) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, kernel, **settings), *bn_prelu(outputs))


def make_factored_conv(width: int, **settings: Any) -> nn.Sequential:
    return nn.Sequential(*(conv_bn_prelu(width, width, kernel, **settings) for kernel in ((3, 1), (1, 3))))


class TwoPathBottleneck(nn.Module):
    """A residual block that sums a plain and a dilated path, both at half the width."""

    def __init__(self, width: int, plain: nn.Module, dilated: nn.Module) -> None:
        super().__init__()
        self.reduce = nn.Sequential(bn_prelu(width), conv_bn_prelu(width, width // 2, 3))
        self.plain = plain
        self.dilated = dilated
        self.expand = nn.Sequential(bn_prelu(width // 2), conv(width // 2, width))

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.reduce(x)
        return x + self.expand(self.plain(reduced) + self.dilated(reduced))


def make_dab_modules(width: int, dilations: Sequence[int]) -> nn.Sequential:
    half = width // 2
    return nn.Sequential(
        *(
            TwoPathBottleneck(
                width,
                make_factored_conv(half, groups=half),
                make_factored_conv(half, groups=half, dilation=rate),
            )
            for rate in dilations
        )
    )


class DABNet(SegmentationModel):
    classifiers = ("classifier",)
    hint_layers = ("down3", "stage3.2", "stage3.4", "stage3")

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.halve = PaddedAvgPool(3, stride=2, padding=1)
        self.stem = nn.Sequential(
            conv_bn_prelu(3, 32, 3, stride=2), conv_bn_prelu(32, 32, 3), conv_bn_prelu(32, 32, 3)
        )
        self.join1 = bn_prelu(35)
        self.down2 = conv(35, 64 - 35, 3, stride=2)
        self.activate2 = bn_prelu(64)
        self.stage2 = make_dab_modules(64, (2, 2, 2))
        self.join2 = bn_prelu(131)
        self.down3 = conv_bn_prelu(131, 128, 3, stride=2)
        self.stage3 = make_dab_modules(128, (4, 4, 8, 8, 16, 16))
        self.join3 = bn_prelu(259)
        self.classifier = conv(259, len(schema))

    def segment(self, x: Tensor) -> Tensor:
        stem = self.stem(x)
        half = self.halve(x).to(stem.dtype)  # or, under autocast, it would make every join float32
        quarter = self.halve(half)
        x = self.join1(torch.cat([stem, half], 1))
        x = self.activate2(torch.cat([self.down2(x), F.max_pool2d(x, 2, ceil_mode=True)], 1))
        x = self.down3(self.join2(torch.cat([self.stage2(x), x, quarter], 1)))
        return self.classifier(self.join3(torch.cat([self.stage3(x), x, self.halve(quarter)], 1)))
