"""RefineNet: four cascaded blocks, each merging a ResNet stage with the coarser block's result."""

import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.models.layers.backbones import ResNet
from zoo.models.layers.blocks import conv, get_spatial_size, make_classifier, resize


class ResidualUnit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.ReLU(), conv(width, width, 3, bias=True), nn.ReLU(inplace=True), conv(width, width, 3)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def make_residual_units(width: int) -> nn.Sequential:
    return nn.Sequential(ResidualUnit(width), ResidualUnit(width))


class ChainedPooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.links = nn.ModuleList(conv(width, width, 3) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        total = x = x.relu()
        for link in self.links:
            x = link(F.max_pool2d(x, 5, stride=1, padding=2))
            total = total + x
        return total


class RefineBlock(nn.Module):
    """`coarser` is the width of the block below; the deepest has none."""

    def __init__(self, inputs: int, width: int, coarser: int | None = None) -> None:
        super().__init__()
        self.own = nn.Sequential(conv(inputs, width, 3), make_residual_units(width))
        if coarser:
            self.own.append(conv(width, width, 3))
            self.coarser = nn.Sequential(make_residual_units(coarser), conv(coarser, width, 3))
        self.output = nn.Sequential(ChainedPooling(width), ResidualUnit(width))

    def forward(self, stage: Tensor, coarser: Tensor | None) -> Tensor:
        x = self.own(stage)
        return self.output(x if coarser is None else x + resize(self.coarser(coarser), get_spatial_size(x)))


class RefineNet(SegmentationModel):
    classifiers = ("head.1.1",)

    def __init__(self, schema: Schema, backbone: str) -> None:
        super().__init__(schema)
        self.backbone = ResNet(backbone)
        self.blocks = nn.ModuleList(
            map(RefineBlock, reversed(self.backbone.widths), (512, 256, 256, 256), (None, 512, 256, 256))
        )
        self.head = nn.Sequential(make_residual_units(256), make_classifier(256, len(schema)))

    def segment(self, x: Tensor) -> Tensor:
        refined = None
        for block, stage in zip(self.blocks, reversed(self.backbone(x)), strict=True):
            refined = block(stage, refined)
        return self.head(refined)
