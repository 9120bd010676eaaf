"""The baseline of MSDB-FCN's paper: a classifier on a dilated ResNet-50."""

from torch import Tensor

from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.models.layers.backbones import ResNet
from zoo.models.layers.blocks import conv


class ResNetFCN(SegmentationModel):
    classifiers = ("classifier",)

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.backbone = ResNet("resnet50", stride=8)
        self.classifier = conv(self.backbone.widths[-1], len(schema), bias=True)

    def segment(self, x: Tensor) -> Tensor:
        return self.classifier(self.backbone(x)[-1])
