"""PIDNet: branches for detail (P), context (I) and boundaries (D).

P and I are DDRNet's high and low branches, and keep their names so that weights carry over.
"""

from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.losses import boundary_loss, compute_boundary_target
from zoo.models.base import AUXILIARY_WEIGHT, Criterion, Objective, SegmentationModel
from zoo.models.layers.blocks import bn_relu_conv, conv_bn, get_spatial_size, resize
from zoo.models.layers.pyramids import DAPPM, PAPPM
from zoo.models.layers.residual import Head, make_basic_block, make_bottleneck, make_stage, make_trunk

BOUNDARY_WEIGHT = 20


class PixelAttention(nn.Module):
    """Pag: takes the context in place of the detail wherever the two agree."""

    def __init__(self, high: int, low: int) -> None:
        super().__init__()
        self.compress = conv_bn(low, high)
        self.embed_high = conv_bn(high, high // 2)
        self.embed_low = conv_bn(high, high // 2)

    def forward(self, high: Tensor, low: Tensor) -> Tensor:
        low = self.compress(low)
        gate = (
            (self.embed_high(high) * resize(self.embed_low(low), get_spatial_size(high)))
            .sum(1, True)
            .sigmoid()
        )
        return (1 - gate) * high + gate * resize(low, get_spatial_size(high))


class Bag(nn.Module):
    """Trusts the detail along boundaries and the context elsewhere."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.blend = bn_relu_conv(width, width, 3)

    def forward(self, detail: Tensor, context: Tensor, edge: Tensor) -> Tensor:
        return self.blend(edge * detail + (1 - edge) * context)


class LightBag(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.detail = conv_bn(width, width)
        self.context = conv_bn(width, width)

    def forward(self, detail: Tensor, context: Tensor, edge: Tensor) -> Tensor:
        return self.detail(detail + (1 - edge) * context) + self.context(context + edge * detail)


class PIDNet(SegmentationModel):
    classifiers = ("head.classifier",)
    hint_layers = ("trunk", "low3", "low4", "bag")

    def __init__(self, schema: Schema, width: int, pyramid_width: int, head_width: int, large: bool) -> None:
        super().__init__(schema)
        self.width, self.head_width = width, head_width
        w, (m, n) = width, (3, 4) if large else (2, 3)
        edge_width = 2 * w if large else w
        self.trunk = make_trunk(w, blocks=m)

        self.low3 = make_stage(2 * w, 4 * w, blocks=n, stride=2)
        self.low4 = make_stage(4 * w, 8 * w, blocks=n, stride=2)
        self.low5 = make_bottleneck(8 * w, 16 * w, stride=2)
        self.low6 = make_bottleneck(16 * w, 16 * w)
        self.pyramid = (DAPPM if large else PAPPM)(16 * w, pyramid_width, 4 * w)

        self.high3 = make_stage(2 * w, 2 * w, blocks=m)
        self.pag3 = PixelAttention(2 * w, 4 * w)
        self.high4 = make_stage(2 * w, 2 * w, blocks=m)
        self.pag4 = PixelAttention(2 * w, 8 * w)
        self.high5 = make_bottleneck(2 * w, 4 * w)

        self.edge3 = make_basic_block(2 * w, edge_width)
        self.low_to_edge3 = conv_bn(4 * w, edge_width, 3)
        self.edge4 = (make_basic_block if large else make_bottleneck)(edge_width, 2 * w)
        self.low_to_edge4 = conv_bn(8 * w, 2 * w, 3)
        self.edge5 = make_bottleneck(2 * w, 4 * w)

        self.bag = (Bag if large else LightBag)(4 * w)
        self.head = Head(4 * w, head_width, len(schema))

    def segment_with_auxiliary(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, and the features that the auxiliary and boundary heads read."""
        x = self.trunk(x)
        size = get_spatial_size(x)
        low = self.low3(x).relu()
        auxiliary = self.pag3(self.high3(x), low).relu()
        edge = (self.edge3(x) + resize(self.low_to_edge3(low), size)).relu()
        low = self.low4(low).relu()
        high = self.pag4(self.high4(auxiliary), low).relu()
        boundary = (self.edge4(edge) + resize(self.low_to_edge4(low), size)).relu()
        context = resize(self.pyramid(self.low6(self.low5(low))), size)
        x = self.bag(self.high5(high), context, self.edge5(boundary).sigmoid())
        return self.head(x), auxiliary, boundary

    def segment(self, x: Tensor) -> Tensor:
        return self.segment_with_auxiliary(x)[0]

    def make_objective(self, criterion: Criterion, stage: str) -> Objective:
        return BoundaryObjective(self, criterion)


class BoundaryObjective(Objective):
    """0.4 auxiliary + main + 20 boundary + main again where a boundary is likely."""

    def __init__(self, model: PIDNet, criterion: Criterion) -> None:
        super().__init__(model, criterion)
        self.auxiliary_head = Head(2 * model.width, model.head_width, len(model.schema))
        self.boundary_head = Head(2 * model.width, model.width, 1)

    def forward(self, images: Tensor, target: Tensor) -> Tensor:
        logits, high, edge = self.model.segment_with_auxiliary(self.model.normalise(images))
        boundary = resize(self.boundary_head(edge), get_spatial_size(target))
        return (
            AUXILIARY_WEIGHT * self.criterion(self.auxiliary_head(high), target)
            + self.criterion(logits, target)
            + BOUNDARY_WEIGHT * boundary_loss(boundary, target)
            + self.criterion(logits, compute_boundary_target(boundary, target))
        )
