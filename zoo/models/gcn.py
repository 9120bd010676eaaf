"""The Global Convolutional Network: class scores from large kernels at each stage, refined as they grow."""

from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.models.layers.backbones import ResNet
from zoo.models.layers.blocks import conv, crop_like, make_transposed_upsampling


class GlobalConvolution(nn.Module):
    """A 15x15 kernel as the sum of its two factorings."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.columns_first, self.rows_first = (
            nn.Sequential(conv(inputs, classes, first, bias=True), conv(classes, classes, second, bias=True))
            for first, second in (((15, 1), (1, 15)), ((1, 15), (15, 1)))
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.columns_first(x) + self.rows_first(x)


class BoundaryRefinement(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv(width, width, 3, bias=True), nn.ReLU(inplace=True), conv(width, width, 3, bias=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class GCN(SegmentationModel):
    def __init__(self, schema: Schema, backbone: str) -> None:
        super().__init__(schema)
        classes = len(schema)
        self.backbone = ResNet(backbone)
        self.scores = nn.ModuleList(
            nn.Sequential(GlobalConvolution(width, classes), BoundaryRefinement(classes))
            for width in self.backbone.widths
        )
        self.doublings = nn.ModuleList(make_transposed_upsampling(classes) for _ in range(3))
        self.refinements = nn.ModuleList(BoundaryRefinement(classes) for _ in range(3))
        self.head = nn.Sequential()
        for _ in range(2):
            self.head.extend([make_transposed_upsampling(classes), BoundaryRefinement(classes)])

    def class_axes(self) -> dict[str, list[int]]:
        """Every layer after the backbone gives class scores, and all but the first ones also take them."""
        return {
            name: [0] if tensor.ndim == 1 or name.endswith("_first.0.weight") else [0, 1]
            for name, tensor in self.state_dict().items()
            if name != "input_sides" and not name.startswith("backbone.")
        }

    def segment(self, x: Tensor) -> Tensor:
        *finer, scores = (score(stage) for score, stage in zip(self.scores, self.backbone(x), strict=True))
        for double, refine, skip in zip(self.doublings, self.refinements, reversed(finer), strict=True):
            scores = refine(crop_like(double(scores), skip) + skip)
        return crop_like(self.head(scores), x)
