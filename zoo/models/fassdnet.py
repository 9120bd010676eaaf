"""FASSD-Net: FC-HarDNet with dilated asymmetric convolutions in place of its deepest level."""

from torch import nn

from hand_bench.schemas import Schema
from zoo.models.dabnet import TwoPathBottleneck, conv_bn_prelu, make_factored_conv
from zoo.models.hardnet import LEVELS, FCHarDNet
from zoo.models.layers.blocks import Parallel, conv_bn_relu, make_asymmetric_pair


class FASSDNet(FCHarDNet):
    hint_layers = ("transitions.1", "transitions.2", "context", "decoder.1")

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema, LEVELS[:-1])
        # Dilated Asymmetric Pyramidal Fusion
        self.context = nn.Sequential(
            Parallel(
                conv_bn_relu(224, 112), *(make_asymmetric_pair(224, 112, rate) for rate in (12, 24, 36))
            ),
            conv_bn_relu(4 * 112, 224),
        )

    def make_refiner(self, width: int, level: int) -> nn.Module:
        """The Multi-resolution Dilated Asymmetric module."""
        half = width // 2
        return TwoPathBottleneck(
            width, conv_bn_prelu(half, half, 3), make_factored_conv(half, dilation=2 << level)
        )
