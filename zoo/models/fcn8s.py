"""FCN-8s: VGG-16 made fully convolutional, summing class scores from 1/32, 1/16 and 1/8."""

from collections import OrderedDict

import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.models.layers.backbones import VGG16
from zoo.models.layers.blocks import conv, crop_like, make_transposed_upsampling


class FCN8s(SegmentationModel):
    classifiers = ("score32", "score16", "score8")

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.backbone = VGG16(batch_norm=False)
        # fc6 and fc7, under the names that they have in the ImageNet weights
        self.backbone.network.pre_logits = nn.Sequential(
            OrderedDict(
                fc1=conv(512, 4096, 7, bias=True),
                act1=nn.Sequential(nn.ReLU(inplace=True), nn.Dropout()),
                fc2=conv(4096, 4096, bias=True),
                act2=nn.Sequential(nn.ReLU(inplace=True), nn.Dropout()),
            )
        )
        self.score32, self.score16, self.score8 = (conv(w, len(schema), bias=True) for w in (4096, 512, 256))
        self.up16, self.up8 = make_transposed_upsampling(len(schema)), make_transposed_upsampling(len(schema))

    def class_axes(self) -> dict[str, list[int]]:
        return super().class_axes() | {"up16.weight": [0, 1], "up8.weight": [0, 1]}

    def segment(self, x: Tensor) -> Tensor:
        pools = []
        for stage in range(5):
            x = F.max_pool2d(self.backbone(x, stage), 2, ceil_mode=True)
            pools.append(x)
        pool3, pool4, pool5 = pools[2:]
        scores = self.score32(self.backbone.network.pre_logits(pool5))
        scores = crop_like(self.up16(scores), pool4) + self.score16(pool4)
        return crop_like(self.up8(scores), pool3) + self.score8(pool3)
