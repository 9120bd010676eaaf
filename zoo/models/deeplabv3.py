"""DeepLabv3: atrous spatial pyramid pooling on a dilated ResNet."""

import torch
from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.models.layers.backbones import ResNet
from zoo.models.layers.blocks import Parallel, conv, conv_bn_relu, get_spatial_size


class DeepLabV3(SegmentationModel):
    """torchvision's layers, whose own head cannot train on a batch of one image."""

    classifiers = ("head.3",)

    def __init__(self, schema: Schema, backbone: str) -> None:
        super().__init__(schema)
        self.backbone = ResNet(backbone, stride=8)
        inputs = self.backbone.widths[-1]
        self.atrous = Parallel(
            conv_bn_relu(inputs, 256), *(conv_bn_relu(inputs, 256, 3, dilation=rate) for rate in (12, 24, 36))
        )
        self.image_pooling = nn.Sequential(nn.AdaptiveAvgPool2d(1), conv_bn_relu(inputs, 256))
        self.head = nn.Sequential(
            conv_bn_relu(5 * 256, 256),
            nn.Dropout(),
            conv_bn_relu(256, 256, 3),
            conv(256, len(schema), bias=True),
        )

    def segment(self, x: Tensor) -> Tensor:
        x = self.backbone(x)[-1]
        return self.head(
            torch.cat([self.atrous(x), self.image_pooling(x).expand(-1, -1, *get_spatial_size(x))], 1)
        )
