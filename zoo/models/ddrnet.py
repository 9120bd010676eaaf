"""DDRNet: a high-resolution branch at 1/8 and a low-resolution one to 1/64, which exchange features."""

from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import AuxiliaryObjective, Criterion, Objective, SegmentationModel
from zoo.models.layers.blocks import conv_bn, conv_bn_relu, get_spatial_size, resize
from zoo.models.layers.pyramids import DAPPM
from zoo.models.layers.residual import Head, make_bottleneck, make_stage, make_trunk


class BilateralFusion(nn.Module):
    """Adds each branch to the other, at the other's width and size."""

    def __init__(self, high: int, low: int) -> None:
        super().__init__()
        # Each halving of the size doubles the width.
        self.down = (
            nn.Sequential() if low == 2 * high else nn.Sequential(conv_bn_relu(high, low // 2, 3, stride=2))
        )
        self.down.append(conv_bn(low // 2, low, 3, stride=2))
        self.up = conv_bn(low, high)

    def forward(self, high: Tensor, low: Tensor) -> tuple[Tensor, Tensor]:
        return high + resize(self.up(low.relu()), get_spatial_size(high)), low + self.down(high.relu())


class DDRNet(SegmentationModel):
    classifiers = ("head.classifier",)
    hint_layers = ("trunk", "low3", "low4", "head.features")

    def __init__(self, schema: Schema, width: int) -> None:
        super().__init__(schema)
        self.width = w = width
        self.trunk = make_trunk(w, blocks=2)
        self.high3 = make_stage(2 * w, 2 * w, blocks=2)
        self.low3 = make_stage(2 * w, 4 * w, blocks=2, stride=2)
        self.fusion3 = BilateralFusion(2 * w, 4 * w)
        self.high4 = make_stage(2 * w, 2 * w, blocks=2)
        self.low4 = make_stage(4 * w, 8 * w, blocks=2, stride=2)
        self.fusion4 = BilateralFusion(2 * w, 8 * w)
        self.high5 = make_bottleneck(2 * w, 4 * w)
        self.low5 = make_bottleneck(8 * w, 16 * w, stride=2)
        self.pyramid = DAPPM(16 * w, 128, 4 * w)
        self.head = Head(4 * w, 2 * w, len(schema))

    def segment_with_auxiliary(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the features that the auxiliary head reads."""
        x = self.trunk(x)
        auxiliary, low = self.fusion3(self.high3(x), self.low3(x))
        high, low = self.fusion4(self.high4(auxiliary.relu()), self.low4(low.relu()))
        context = self.pyramid(self.low5(low.relu()))
        x = self.high5(high.relu()) + resize(context, get_spatial_size(high))
        return self.head(x), auxiliary

    def segment(self, x: Tensor) -> Tensor:
        return self.segment_with_auxiliary(x)[0]

    def make_objective(self, criterion: Criterion, stage: str) -> Objective:
        return AuxiliaryObjective(self, criterion, Head(2 * self.width, 2 * self.width, len(self.schema)))
