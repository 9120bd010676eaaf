"""The joint head of `dinov2-s`, and the decoding of joint maps that it shares with `fasthand`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

JOINT_COUNT = 21
FLAG_NAMES = ("presence", "right", "facing")
HEAD_CROP_SIZE = 168
_PATCH_COUNT = 12
_WIDTH = 160


def make_grid(size: int, device: torch.device | None = None) -> Tensor:
    """Return 1 x 2 x size x size pixel centers in -1..1, x first."""
    centers = (torch.arange(size, device=device) + 0.5) / size * 2 - 1
    return torch.stack(torch.meshgrid(centers, centers, indexing="xy"))[None]


def pool_joint_maps(joint_maps: Tensor, offset_maps: Tensor, cell_centers: Tensor) -> dict[str, Tensor]:
    """Average each joint's per-cell position, depth and visibility logit under its heatmap.

    Args:
        joint_maps: N x 63 x h x w: the joints' heatmap logits, depths and visibility logits.
        offset_maps: N x 42 x h x w: x and y offsets from each cell's center, which can leave the crop.
        cell_centers: 2 x (h * w), in -1..1.
    """
    cell_count = cell_centers.shape[1]
    heatmap_logits, depths, visibility = joint_maps.float().reshape(-1, 3, JOINT_COUNT, cell_count).unbind(1)
    heatmaps = heatmap_logits.softmax(2)
    x, y = offset_maps.float().reshape(-1, 2, JOINT_COUNT, cell_count).unbind(1)
    coordinates = (x + cell_centers[0], y + cell_centers[1], depths)
    return {
        "heatmap_logits": heatmap_logits,
        "joints": torch.stack([(heatmaps * values).sum(2) for values in coordinates], 2),
        "visibility_logits": (heatmaps * visibility).sum(2),
    }


def decode_outputs(raw: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert a network's training outputs to `joints` and the probabilities that inference uses."""
    flags = dict(zip(FLAG_NAMES, raw["flag_logits"].float().sigmoid().unbind(1), strict=True))
    return {"joints": raw["joints"], "visibility": raw["visibility_logits"].sigmoid(), **flags}


def make_offset_head(in_channels: int) -> nn.Conv2d:
    """Return a layer that starts at zero, so that the heatmaps alone locate the joints at first."""
    layer = nn.Conv2d(in_channels, 2 * JOINT_COUNT, 1, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def _make_conv(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class JointHead(nn.Module):
    """Locates the joints in upright 168 x 168 crops, from the frozen backbone's 12 x 12 tokens."""

    cell_centers: Tensor

    def __init__(self, token_width: int = 1152) -> None:
        from timm.models.vision_transformer import Block

        super().__init__()
        self.project = nn.Linear(token_width, _WIDTH)
        self.positions = nn.Parameter(0.2 * torch.randn(_PATCH_COUNT**2 * _WIDTH))
        self.blocks = nn.Sequential(*(Block(_WIDTH, 5, mlp_ratio=2) for _ in range(3)), nn.LayerNorm(_WIDTH))
        self.upsample = nn.Sequential(nn.Conv2d(_WIDTH, 4 * 64, 1), nn.PixelShuffle(2))
        self.detail = nn.Sequential(_make_conv(3, 16, 2), _make_conv(16, 32, 2), _make_conv(32, 32, 2))
        self.fuse = nn.Sequential(_make_conv(96, 96), _make_conv(96, 96))
        self.joint_head = nn.Conv2d(96, 3 * JOINT_COUNT, 1)
        self.offset_head = make_offset_head(96)
        self.flag_head = nn.Linear(_WIDTH, len(FLAG_NAMES))
        self.register_buffer("cell_centers", make_grid(2 * _PATCH_COUNT)[0].flatten(1))

    def compute_raw_outputs(self, tokens: Tensor, crops: Tensor) -> dict[str, Tensor]:
        """Return the training outputs, given normalized crops and the backbone's feature map of them."""
        tokens = self.blocks(self.project(tokens.flatten(2).mT) + self.positions.view(-1, _WIDTH))
        context = self.upsample(tokens.mT.unflatten(2, (_PATCH_COUNT, _PATCH_COUNT)))
        detail = self.detail(F.interpolate(crops, 16 * _PATCH_COUNT, mode="bilinear"))
        features = self.fuse(torch.cat([context, detail], 1))
        raw = pool_joint_maps(self.joint_head(features), self.offset_head(features), self.cell_centers)
        return raw | {"flag_logits": self.flag_head(tokens.mean(1))}

    def forward(self, tokens: Tensor, crops: Tensor) -> dict[str, Tensor]:
        """Return `joints`, `visibility`, `presence`, `right` and `facing`, as `fasthand`'s estimator does."""
        return decode_outputs(self.compute_raw_outputs(tokens, crops))
