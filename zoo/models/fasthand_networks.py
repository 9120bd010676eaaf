"""The networks of `fasthand`: a hand detector and a crop estimator, both on MobileNetV2."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zoo.models.joint_head import JOINT_COUNT, decode_outputs, make_grid, make_offset_head, pool_joint_maps

CROP_SIZE = 160
DETECTOR_STRIDE = 8
BASE_ROI_SIZE = 64
PAD_VALUE = 115
MASK_CLASSES = ("background", "person", "other_hand", "thumb", "index", "middle", "ring", "pinky", "palm")


def make_conv(in_channels: int, out_channels: int, kernel_size: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(
        in_channels, out_channels, kernel_size, padding=kernel_size // 2, groups=groups, bias=False
    )
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def make_separable_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Sequential:
    return nn.Sequential(
        make_conv(in_channels, in_channels, kernel_size, groups=in_channels),
        make_conv(in_channels, out_channels),
    )


def upsample(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2.0)


class Backbone(nn.Module):
    """MobileNetV2 features at strides 4, 8, 16 and 32. The stem and stage 0 keep their ImageNet weights."""

    def __init__(self, stage_count: int) -> None:
        import timm

        super().__init__()
        network: Any = timm.create_model("mobilenetv2_100", features_only=True)
        self.stem = nn.Sequential(network.conv_stem, network.bn1, network.blocks[0]).requires_grad_(False)
        self.stages = network.blocks[1:stage_count]

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [self.stem.eval()((images - PAD_VALUE) / 58.0)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return [features[1], features[2], features[4], features[-1]]


class Estimator(nn.Module):
    """Maps upright 160 x 160 RGB crops in 0..255 to one hand's joints, mask and flags."""

    cell_centers: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.backbone = Backbone(7)
        self.reduce = make_conv(320, 48)
        self.encode = nn.Sequential(
            nn.Flatten(), nn.Linear(1200, 256, bias=False), nn.BatchNorm1d(256), nn.ReLU()
        )
        self.expand = nn.Linear(256, 1200)
        self.flag_head, self.facing_head = nn.Linear(256, 2), nn.Linear(256, 1)
        self.fuse32, self.lateral16 = make_conv(368, 128), make_conv(96, 128)
        self.fuse16 = nn.Sequential(make_conv(128, 128, 3), make_conv(128, 64, 3))
        self.lateral8, self.fuse8 = (
            make_conv(32, 64),
            nn.Sequential(make_conv(64, 64, 3), make_conv(64, 64, 3)),
        )
        self.joint_head = nn.Conv2d(64, 3 * JOINT_COUNT, 1)
        self.offset_head = make_offset_head(64)
        self.register_buffer("cell_centers", make_grid(CROP_SIZE // 8)[0].flatten(1))
        self.reduce8, self.lateral4 = make_conv(64, 32), make_conv(24, 32)
        self.mask_head = nn.Sequential(
            make_conv(32, 32, 3), nn.Conv2d(32, 4 * len(MASK_CLASSES), 1), nn.PixelShuffle(2)
        )

    def compute_raw_outputs(self, crops: Tensor) -> dict[str, Tensor]:
        """Return the outputs that training uses, with logits in place of probabilities."""
        stride4, stride8, stride16, stride32 = self.backbone(crops)
        embedding = self.encode(self.reduce(stride32))
        features = self.fuse32(torch.cat([stride32, self.expand(embedding).view(-1, 48, 5, 5)], 1))
        features = self.fuse16(upsample(features) + self.lateral16(stride16))
        features = self.fuse8(upsample(features) + self.lateral8(stride8))
        mask_logits = self.mask_head(upsample(self.reduce8(features)) + self.lateral4(stride4))
        flag_logits = torch.cat([self.flag_head(embedding), self.facing_head(embedding)], 1)
        raw = pool_joint_maps(self.joint_head(features), self.offset_head(features), self.cell_centers)
        return raw | {"flag_logits": flag_logits, "mask_logits": mask_logits}

    def forward(self, crops: Tensor) -> dict[str, Tensor]:
        """Return the outputs that inference uses.

        `joints` is N x 21 x 3: x and y in -1..1 across the crop, and depth from the wrist in the same unit.
        `visibility` (N x 21), `presence`, `right` and `facing` (N each) are probabilities.
        `mask_logits` is N x 9 x 80 x 80, over `MASK_CLASSES`.
        """
        raw = self.compute_raw_outputs(crops)
        return decode_outputs(raw) | {"mask_logits": raw["mask_logits"]}


class Detector(nn.Module):
    """Maps RGB images in 0..255, with sides divisible by 32, to ROI maps and a person mask."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = Backbone(6)
        self.fuse32 = nn.Sequential(make_separable_conv(160, 128, 5), make_conv(128, 96))
        self.lateral16 = make_conv(96, 96)
        self.fuse16 = nn.Sequential(make_separable_conv(96, 96, 5), make_conv(96, 64, 3))
        self.lateral8 = make_conv(32, 64)
        self.fuse8 = nn.Sequential(make_separable_conv(64, 64, 3), make_separable_conv(64, 64, 3))
        self.roi_head = nn.Conv2d(64, 6, 1)
        self.person_head = nn.Sequential(nn.Conv2d(64, 4, 1), nn.PixelShuffle(2))
        nn.init.constant_(self.roi_head.get_parameter("bias")[:1], -4)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Return `roi_maps` at stride 8 and `person_logits` at stride 4.

        The ROI channels are the center logit, the offset to the center in quarters of the ROI's size (2),
        log(size / BASE_ROI_SIZE), and the direction from the wrist to the knuckles (2).
        """
        _, stride8, stride16, stride32 = self.backbone(images)
        features = self.fuse16(upsample(self.fuse32(stride32)) + self.lateral16(stride16))
        features = self.fuse8(upsample(features) + self.lateral8(stride8))
        return {"roi_maps": self.roi_head(features), "person_logits": self.person_head(features)}
