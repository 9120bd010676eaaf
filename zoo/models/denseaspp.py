"""DenseASPP: atrous convolutions that each read all those before, on a dilated DenseNet-121."""

import torch
from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.models.layers.backbones import DilatedDenseNet
from zoo.models.layers.blocks import bn_relu_conv, conv, make_classifier


class DenseASPP(SegmentationModel):
    classifiers = ("classifier.1",)

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.backbone = DilatedDenseNet()
        self.atrous, width = nn.ModuleList(), self.backbone.width
        for rate in (3, 6, 12, 18, 24):
            # The backbone already ends in batch norm and ReLU.
            reduce = bn_relu_conv(width, 128) if self.atrous else conv(width, 128)
            self.atrous.append(
                nn.Sequential(reduce, bn_relu_conv(128, 64, 3, dilation=rate), nn.Dropout(0.1))
            )
            width += 64
        self.classifier = make_classifier(width, len(schema))

    def segment(self, x: Tensor) -> Tensor:
        x = self.backbone(x)
        for unit in self.atrous:
            x = torch.cat([unit(x), x], 1)
        return self.classifier(x)
