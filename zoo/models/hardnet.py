"""FC-HarDNet-70: a U-shape of harmonic dense blocks."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.models.layers.blocks import conv, conv_bn_relu, get_spatial_size, resize

# Each level's growth rate, depth and output width, from 1/4 to 1/64.
LEVELS = ((10, 4, 64), (16, 4, 96), (18, 8, 160), (24, 8, 224), (32, 8, 320))


class HarmonicBlock(nn.Module):
    """Layer l reads layer l - p for every power of two p that divides l. Layer 0 is the input."""

    def __init__(self, inputs: int, growth: int, depth: int) -> None:
        super().__init__()
        self.links = [
            [layer - 2**power for power in range(layer.bit_length()) if layer % 2**power == 0]
            for layer in range(1, depth + 1)
        ]
        widths = [inputs, *((int(growth * 1.7 ** (len(links) - 1)) + 1) // 2 * 2 for links in self.links)]
        self.layers = nn.ModuleList(
            conv_bn_relu(sum(widths[link] for link in links), width, 3)
            for links, width in zip(self.links, widths[1:], strict=True)
        )
        self.kept = [*range(1, depth, 2), depth]
        self.outputs = sum(widths[layer] for layer in self.kept)

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for layer, links in zip(self.layers, self.links, strict=True):
            maps.append(layer(torch.cat([maps[link] for link in links], 1) if len(links) > 1 else maps[-1]))
        return torch.cat([maps[layer] for layer in self.kept], 1)


class FCHarDNet(SegmentationModel):
    classifiers = ("classifier",)
    hint_layers = ("transitions.1", "transitions.2", "transitions.3", "decoder.2")

    def __init__(self, schema: Schema, levels: Sequence[tuple[int, int, int]] = LEVELS) -> None:
        super().__init__(schema)
        self.stem = nn.Sequential(
            conv_bn_relu(3, 16, 3, stride=2),
            conv_bn_relu(16, 24, 3),
            conv_bn_relu(24, 32, 3, stride=2),
            conv_bn_relu(32, 48, 3),
        )
        self.encoder, self.transitions, self.decoder = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        width, skips = 48, []
        for growth, depth, outputs in levels:
            block = HarmonicBlock(width, growth, depth)
            self.encoder.append(block)
            self.transitions.append(conv_bn_relu(block.outputs, outputs))
            skips.append((block.outputs, growth, depth))
            width = outputs
        self.context: nn.Module = nn.Identity()
        for level, (skip, growth, depth) in reversed(list(enumerate(skips[:-1]))):
            half = (width + skip) // 2
            block = HarmonicBlock(half, growth, depth)
            self.decoder.append(
                nn.Sequential(conv_bn_relu(width + skip, half), self.make_refiner(half, level), block)
            )
            width = block.outputs
        self.classifier = conv(width, len(schema), bias=True)

    def make_refiner(self, width: int, level: int) -> nn.Module:
        """The module before the decoder's block at a level; level 0 is at 1/4."""
        return nn.Identity()

    def segment(self, x: Tensor) -> Tensor:
        size, skips = get_spatial_size(x), list[Tensor]()
        x = self.stem(x)
        for block, transition in zip(self.encoder, self.transitions, strict=True):
            if skips:
                x = F.avg_pool2d(x, [min(2, length) for length in get_spatial_size(x)])
            skips.append(block(x))
            x = transition(skips[-1])
        x = self.context(x)
        for step, skip in zip(self.decoder, reversed(skips[:-1]), strict=True):
            x = step(torch.cat([resize(x, get_spatial_size(skip), align_corners=True), skip], 1))
        return resize(self.classifier(x), size, align_corners=True)
