"""FingerSeg (Benitez-Garcia and Takahashi, 2024), reconstructed from the paper's text.

It is DDRNet23-slim with three more modules: EBF (section 3.2), MAM (3.3) and ADU (3.4). The paper gives no
formulas, so those below are our reading of it. docs/models.md lists what we chose where the text is silent.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.schemas import Schema
from zoo.models.base import AuxiliaryObjective, Criterion, Objective, SegmentationModel
from zoo.models.ddrnet import BilateralFusion
from zoo.models.layers.blocks import (
    BatchNorm,
    conv,
    conv_bn,
    conv_bn_relu,
    get_spatial_size,
    make_asymmetric_pair,
    resize,
)
from zoo.models.layers.pyramids import DAPPM
from zoo.models.layers.residual import Head, make_bottleneck, make_head_features, make_stage, make_trunk


class FingerSeg(SegmentationModel):
    """Figure 2. With `ebf`, `mam` or `adu` switched off, DDRNet's own module is used (Table 2)."""

    classifiers = ("head.classifier",)
    hint_layers = ("trunk", "low3", "low4", "attention")

    def __init__(self, schema: Schema, ebf: bool, mam: bool, adu: bool, gabor_stride: int) -> None:
        super().__init__(schema)
        classes, fusion = len(schema), EBF if ebf else BilateralFusion
        self.trunk = make_trunk(32, blocks=2)
        self.high3 = make_stage(64, 64, blocks=2)
        self.low3 = make_stage(64, 128, blocks=2, stride=2)
        self.fusion3 = fusion(64, 128)
        self.high4 = make_stage(64, 64, blocks=2)
        self.low4 = make_stage(128, 256, blocks=2, stride=2)
        self.fusion4 = fusion(64, 256)
        self.high5 = make_bottleneck(64, 128)
        self.low5 = make_bottleneck(256, 512, stride=2)
        self.pyramid = DAPPM(512, 128, 128)
        self.attention = MAM(128, classes, gabor_stride) if mam else ContextSum()
        self.head = (ADU if adu else Head)(128, 64, classes)

    def segment_with_auxiliary(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the features that the auxiliary head reads. The high branch stays at 1/8."""
        x = self.trunk(x)  # 1/8
        high, low = self.high3(x), self.low3(x)  # the low branch is at 1/16
        high, low = self.fusion3(high, low)  # EBF
        auxiliary = high
        high, low = self.high4(high.relu()), self.low4(low.relu())  # 1/32
        high, low = self.fusion4(high, low)  # EBF
        high, low = self.high5(high.relu()), self.low5(low.relu())  # 1/64
        context = self.pyramid(low)  # DAPPM
        x = self.attention(high, context)  # MAM, at 1/8
        return self.head(x), auxiliary  # ADU, to 1/4

    def segment(self, x: Tensor) -> Tensor:
        return self.segment_with_auxiliary(x)[0]

    def make_objective(self, criterion: Criterion, stage: str) -> Objective:
        return AuxiliaryObjective(self, criterion, Head(64, 64, len(self.schema)))


class EBF(BilateralFusion):
    """Enhanced Bilateral Fusion (Figure 3): DDRNet's two sums, each refined by attention.

    high' = CBAM(high + resize(conv1x1(low)))
    low'  = CBAM(low + strided conv3x3(high))
    """

    def __init__(self, high: int, low: int) -> None:
        super().__init__(high, low)
        self.high_attention = CBAM(high)
        self.low_attention = CBAM(low)

    def forward(self, high: Tensor, low: Tensor) -> tuple[Tensor, Tensor]:
        high, low = super().forward(high, low)
        return self.high_attention(high), self.low_attention(low)


class MAM(nn.ModuleList):
    """The Multi-Attention Module (Figure 4): attention over channels, positions, orientations and classes.

    y = CategoryAttention(GaborAttention(CBAM(high + resize(context))))
    """

    def __init__(self, width: int, classes: int, gabor_stride: int) -> None:
        super().__init__()
        self.append(CBAM(width))
        self.append(GaborAttention(width, pool=gabor_stride // 8))
        self.append(CategoryAttention(width, classes))

    def forward(self, high: Tensor, context: Tensor) -> Tensor:
        cbam, gabor, category = self
        return category(gabor(cbam(high + resize(context, get_spatial_size(high)))))


class ContextSum(nn.Module):
    """DDRNet's counterpart of MAM: the sum, with no attention."""

    def forward(self, high: Tensor, context: Tensor) -> Tensor:
        return high + resize(context, get_spatial_size(high))


class ADU(nn.Module):
    """Asymmetric Dilated Up-sampling (Figure 5): a dilated path for context and a plain one for detail.

    u = resize(conv3x3(x), twice the size)
    y = conv1x1(concatenate(dilated conv1x3(dilated conv3x1(u)), conv1x3(conv3x1(u))))
    """

    def __init__(self, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        self.features = make_head_features(inputs, width)
        self.context = make_asymmetric_pair(width, width, dilation=2)
        self.detail = make_asymmetric_pair(width, width)
        self.classifier = conv(2 * width, classes, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        x = resize(self.features(x), [2 * length for length in get_spatial_size(x)])
        return self.classifier(torch.cat([self.context(x), self.detail(x)], 1))


class CBAM(nn.Module):
    """Channel attention, then spatial attention (Woo et al., 2018).

    x' = x * sigmoid(MLP(mean of x over positions) + MLP(max of x over positions))
    y  = x' * sigmoid(conv7x7(mean of x' over channels, max of x' over channels))
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.perceptron = nn.Sequential(
            conv(width, width // 2), nn.ReLU(inplace=True), conv(width // 2, width)
        )
        self.spatial = conv(2, 1, 7)

    def forward(self, x: Tensor) -> Tensor:
        x = x * (self.perceptron(x.mean((2, 3), True)) + self.perceptron(pool_global_max(x))).sigmoid()
        return x * self.spatial(torch.cat([x.mean(1, True), x.amax(1, True)], 1)).sigmoid()


class GaborConv(nn.Module):
    """A Gabor-modulated convolution: one 3x3 weight, multiplied by a Gabor kernel for each orientation.

    g(x, y) = exp(-(x^2 + y^2) / (2 sigma^2)) * cos(2 pi (x cos(angle) + y sin(angle)) / wavelength)

    x and y are -1, 0 or 1. Angles and wavelengths are learnt. The output has all the channels of the first
    orientation, then those of the second, and so on.
    """

    # The paper gives neither value.
    SIGMA = math.pi
    INITIAL_WAVELENGTH = 3.0

    def __init__(self, width: int, orientations: int) -> None:
        super().__init__()
        self.weight = conv(width, width, 3).weight
        self.angle = nn.Parameter(torch.arange(orientations) * math.pi / orientations)
        self.wavelength = nn.Parameter(torch.full((orientations,), self.INITIAL_WAVELENGTH))

    def compute_kernels(self) -> Tensor:
        """g for each orientation, as orientations x 3 x 3."""
        x = torch.arange(-1, 2, device=self.angle.device, dtype=self.angle.dtype)
        y = x[:, None]
        angle, wavelength = self.angle[:, None, None], self.wavelength[:, None, None]
        envelope = torch.exp(-(x**2 + y**2) / (2 * self.SIGMA**2))
        return envelope * torch.cos(2 * math.pi * (x * angle.cos() + y * angle.sin()) / wavelength)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, (self.compute_kernels()[:, None, None] * self.weight).flatten(0, 1), padding=1)


class GaborAttention(nn.Module):
    """Self-attention between four orientations, then the strongest of them (Richards et al., 2022).

    Q  = GaborConv(x), flattened to one row of length d for each orientation
    Q' = Q + gamma * softmax(Q Q^T / d) Q
    y  = x + conv3x3(max of Q' over orientations)

    With `pool` above 1, GaborConv reads x averaged over windows of that size, and the result is resized back.
    """

    ORIENTATIONS = 4

    def __init__(self, width: int, pool: int) -> None:
        super().__init__()
        self.pool = nn.AvgPool2d(pool, ceil_mode=True) if pool > 1 else nn.Identity()
        self.orient = nn.Sequential(
            GaborConv(width, self.ORIENTATIONS), BatchNorm(self.ORIENTATIONS * width), nn.PReLU()
        )
        self.gamma = nn.Parameter(torch.zeros(1))
        self.project = conv_bn(width, width, 3).append(nn.PReLU())

    def forward(self, x: Tensor) -> Tensor:
        # N x orientation x H x W x C, the order that is quickest to flatten in channels-last layout.
        oriented = self.orient(self.pool(x)).unflatten(1, (self.ORIENTATIONS, -1)).permute(0, 1, 3, 4, 2)
        rows = oriented.flatten(2)
        rows = rows + torch.bmm((self.gamma * self.compute_affinity(rows)).to(rows.dtype), rows)
        strongest = rows.amax(1).unflatten(1, oriented.shape[2:]).permute(0, 3, 1, 2)
        return x + resize(self.project(strongest), get_spatial_size(x))

    @staticmethod
    def compute_affinity(rows: Tensor) -> Tensor:
        """softmax(Q Q^T / d), in float32: the 150,000 or so products of a row overflow half precision."""
        with torch.autocast(rows.device.type, enabled=False):
            rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
            return (torch.bmm(rows, rows.mT) / rows.shape[2]).softmax(2)


class CategoryAttention(nn.Module):
    """The Category Attention Block (He et al., 2020), which gives every class the same few channels.

    score(c) = the mean over class c's channels of their maximum over positions
    map(c)   = the mean of class c's channels
    y        = x * the mean over classes of score(c) * map(c)
    """

    CHANNELS_PER_CLASS = 5

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.detect = conv_bn_relu(width, self.CHANNELS_PER_CLASS * classes)

    def forward(self, x: Tensor) -> Tensor:
        responses = self.detect(x)
        scores = pool_global_max(responses).unflatten(1, (-1, self.CHANNELS_PER_CLASS)).mean(2)
        # The means over a class's channels and over the classes are taken as one mean.
        return x * (responses * scores.repeat_interleave(self.CHANNELS_PER_CLASS, 1)).mean(1, True)


def pool_global_max(x: Tensor) -> Tensor:
    """The maximum over positions. It pools, except in export: ONNX has no window of variable size."""
    return x.amax((2, 3), True) if torch.compiler.is_exporting() else F.max_pool2d(x, get_spatial_size(x))
