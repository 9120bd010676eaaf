"""PSPNet: pyramid pooling on a dilated ResNet, with an auxiliary loss on its third stage."""

from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import AuxiliaryObjective, Criterion, Objective, SegmentationModel
from zoo.models.layers.backbones import ResNet
from zoo.models.layers.blocks import conv_bn_relu, make_classifier
from zoo.models.layers.pyramids import BinPyramid


class PSPNet(SegmentationModel):
    classifiers = ("head.1.1",)

    def __init__(self, schema: Schema, backbone: str) -> None:
        super().__init__(schema)
        self.backbone = ResNet(backbone, stride=8)
        width = self.backbone.widths[-1]
        self.pyramid = BinPyramid(width)
        self.head = nn.Sequential(conv_bn_relu(2 * width, 512, 3), make_classifier(512, len(schema)))

    def segment_with_auxiliary(self, x: Tensor) -> tuple[Tensor, Tensor]:
        auxiliary, x = self.backbone(x)[-2:]
        return self.head(self.pyramid(x)), auxiliary

    def segment(self, x: Tensor) -> Tensor:
        return self.segment_with_auxiliary(x)[0]

    def make_objective(self, criterion: Criterion, stage: str) -> Objective:
        head = nn.Sequential(
            conv_bn_relu(self.backbone.widths[-2], 256, 3), make_classifier(256, len(self.schema))
        )
        return AuxiliaryObjective(self, criterion, head)
