"""The residual stages, stem and head that DDRNet, FingerSeg and PIDNet share.

No block or stage ends in a ReLU: whoever reads its output applies one.
"""

from itertools import pairwise

from torch import Tensor, nn

from zoo.models.layers.blocks import BatchNorm, bn_relu_conv, conv, conv_bn, conv_bn_relu


class Residual(nn.Module):
    def __init__(self, body: nn.Module, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = body
        same_shape = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same_shape else conv_bn(inputs, outputs, stride=stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.shortcut(x))


def make_basic_block(inputs: int, outputs: int, stride: int = 1) -> Residual:
    body = nn.Sequential(conv_bn_relu(inputs, outputs, 3, stride=stride), conv_bn(outputs, outputs, 3))
    return Residual(body, inputs, outputs, stride)


def make_bottleneck(inputs: int, outputs: int, stride: int = 1) -> Residual:
    width = outputs // 2
    body = nn.Sequential(
        conv_bn_relu(inputs, width), conv_bn_relu(width, width, 3, stride=stride), conv_bn(width, outputs)
    )
    return Residual(body, inputs, outputs, stride)


def make_stage(inputs: int, outputs: int, blocks: int, stride: int = 1) -> nn.Sequential:
    layers = nn.Sequential(make_basic_block(inputs, outputs, stride))
    for _ in range(blocks - 1):
        layers.extend([nn.ReLU(inplace=True), make_basic_block(outputs, outputs)])
    return layers


def make_trunk(width: int, blocks: int) -> nn.Sequential:
    """The stem and the first two stages, to 1/8. Every branch reads it through the final ReLU."""
    return nn.Sequential(
        *(conv_bn_relu(*widths, 3, stride=2, bias=True) for widths in pairwise((3, width, width))),
        make_stage(width, width, blocks),
        nn.ReLU(inplace=True),
        make_stage(width, 2 * width, blocks, stride=2),
        nn.ReLU(inplace=True),
    )


class Head(nn.Module):
    def __init__(self, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        self.features = make_head_features(inputs, width)
        self.classifier = conv(width, classes, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x))


def make_head_features(inputs: int, width: int) -> nn.Sequential:
    return bn_relu_conv(inputs, width, 3).extend([BatchNorm(width), nn.ReLU(inplace=True)])
