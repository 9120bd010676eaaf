"""Fast-SCNN: a shallow downsampler shared by a detail path and a MobileNetV2 context path."""

import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.models.layers.blocks import (
    BatchNorm,
    conv_bn,
    conv_bn_relu,
    get_spatial_size,
    make_classifier,
    resize,
)
from zoo.models.layers.pyramids import BinPyramid


def make_separable_conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        conv_bn_relu(inputs, inputs, 3, stride=stride, groups=inputs), conv_bn_relu(inputs, outputs)
    )


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        width = 6 * inputs
        self.skip = stride == 1 and inputs == outputs
        self.body = nn.Sequential(
            conv_bn_relu(inputs, width),
            conv_bn_relu(width, width, 3, stride=stride, groups=width),
            conv_bn(width, outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.skip else self.body(x)


class FastSCNN(SegmentationModel):
    classifiers = ("head.2.1",)
    hint_layers = ("downsample", "context.2", "context.8", "head.0")

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.downsample = nn.Sequential(
            nn.Conv2d(3, 32, 3, stride=2, bias=False),
            BatchNorm(32),
            nn.ReLU(inplace=True),
            make_separable_conv(32, 48, stride=2),
            make_separable_conv(48, 64, stride=2),
        )
        self.context = nn.Sequential()
        for inputs, outputs, stride in ((64, 64, 2), (64, 96, 2), (96, 128, 1)):
            self.context.append(InvertedResidual(inputs, outputs, stride))
            self.context.extend(InvertedResidual(outputs, outputs, 1) for _ in range(2))
        self.context.extend([BinPyramid(128, align_corners=True), conv_bn_relu(256, 128)])
        self.fuse_context = nn.Sequential(conv_bn_relu(128, 128, 3, groups=128), conv_bn(128, 128, bias=True))
        self.fuse_detail = conv_bn(64, 128, bias=True)
        self.head = nn.Sequential(
            make_separable_conv(128, 128), make_separable_conv(128, 128), make_classifier(128, len(schema))
        )

    def segment(self, x: Tensor) -> Tensor:
        size = get_spatial_size(x)
        # The first convolution has no padding of its own, so it needs three pixels a side.
        detail = self.downsample(x if min(size) >= 3 else F.pad(x, (1, 1, 1, 1)))
        context = resize(self.context(detail), get_spatial_size(detail), align_corners=True)
        logits = self.head((self.fuse_detail(detail) + self.fuse_context(context)).relu())
        return resize(logits, size, align_corners=True)
