"""Convolution units and resizing, shared by every architecture."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Pair = int | tuple[int, int]


class BatchNorm(nn.BatchNorm2d):
    """Batch norm that uses its running statistics when a batch holds one value for each channel.

    That happens to a lone image after global pooling, where `nn.BatchNorm2d` raises.
    """

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.numel() == self.num_features:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(x)


class Float32Conv(nn.Conv2d):
    """A convolution that leaves a CPU's bfloat16 autocast where torch's weight gradient is wrong or slow.

    It is wrong for dilated ones that are depthwise or of odd width, and uninitialized memory for a strided
    one on an input one cell wide. It takes twenty times as long for strided depthwise ones.
    """

    def forward(self, x: Tensor) -> Tensor:
        is_plain = self.groups == 1 and self.dilation == (1, 1)
        if not torch.is_autocast_enabled("cpu") or (is_plain and x.shape[3] > 1):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


class PReLU(nn.PReLU):
    """PReLU from plain operations while it trains on a CPU, where torch's own is four times slower."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.is_cpu:
            return torch.lerp(x.relu(), x, self.weight.to(x.dtype)[:, None, None])
        return super().forward(x)


class PaddedAvgPool(nn.AvgPool2d):
    """Average pooling with padding, on a contiguous tensor wherever a gradient will flow back.

    On CUDA, torch 2.9 to 2.13 give wrong gradients for it in channels-last layout.
    """

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.contiguous() if x.requires_grad else x)


class Parallel(nn.Sequential):
    """Gives every branch the same input, and concatenates their outputs."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


def conv(
    inputs: int,
    outputs: int,
    kernel: Pair = 1,
    *,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = False,
) -> nn.Conv2d:
    """A convolution padded to keep the size; at stride 2, odd sizes round up."""
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    dilations = (dilation if height > 1 else 1, dilation if width > 1 else 1)
    padding = (height // 2 * dilation, width // 2 * dilation)
    needs_float32 = stride > 1 or (dilation > 1 and (groups > 1 or inputs % 2 or outputs % 2))
    layer = Float32Conv if needs_float32 else nn.Conv2d
    return layer(inputs, outputs, (height, width), stride, padding, dilations, groups, bias)


def conv_bn(inputs: int, outputs: int, kernel: Pair = 1, **settings: Any) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, kernel, **settings), BatchNorm(outputs))


def conv_bn_relu(inputs: int, outputs: int, kernel: Pair = 1, **settings: Any) -> nn.Sequential:
    return conv_bn(inputs, outputs, kernel, **settings).append(nn.ReLU(inplace=True))


def bn_relu_conv(inputs: int, outputs: int, kernel: Pair = 1, **settings: Any) -> nn.Sequential:
    return nn.Sequential(BatchNorm(inputs), nn.ReLU(inplace=True), conv(inputs, outputs, kernel, **settings))


def make_asymmetric_pair(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    """A 3x3 convolution factored into a 3x1 and a 1x3."""
    return nn.Sequential(
        conv_bn_relu(inputs, outputs, (3, 1), dilation=dilation),
        conv_bn_relu(outputs, outputs, (1, 3), dilation=dilation),
    )


def make_classifier(inputs: int, classes: int) -> nn.Sequential:
    return nn.Sequential(nn.Dropout(0.1), conv(inputs, classes, bias=True))


def make_transposed_upsampling(width: int) -> nn.ConvTranspose2d:
    """A transposed convolution that starts out as bilinear enlargement by two."""
    layer = nn.ConvTranspose2d(width, width, 4, stride=2, padding=1, bias=False)
    profile = torch.tensor([0.25, 0.75, 0.75, 0.25])
    with torch.no_grad():
        layer.weight.copy_(torch.eye(width)[..., None, None] * torch.outer(profile, profile))
    return layer


def get_spatial_size(x: Tensor) -> tuple[int, int]:
    """Height and width. The cost counter's tracer would make them tensors, and export needs them symbolic."""
    height, width = x.shape[-2:]
    return (height, width) if torch.compiler.is_exporting() else (int(height), int(width))


def resize(x: Tensor, size: Sequence[int], *, align_corners: bool = False) -> Tensor:
    """Bilinear resizing to a size. A scale factor would miss it, because strides round odd sizes."""
    # Sizes that are equal while exporting may differ at another input size.
    if not torch.compiler.is_exporting() and get_spatial_size(x) == tuple(size):
        return x
    if x.requires_grad and x.is_cpu and torch.is_autocast_enabled("cpu") and size[0] >= 4 * x.shape[2] >= 64:
        # On a CPU, a large enlargement trains three times as fast when it is two matrix products.
        down, across = (
            make_resize_matrix(*sides, x.device, align_corners)
            for sides in zip(get_spatial_size(x), size, strict=True)
        )
        return down.T @ (x.contiguous() @ across)
    return F.interpolate(x, tuple(size), mode="bilinear", align_corners=align_corners)


@functools.lru_cache(maxsize=256)
def make_resize_matrix(source: int, target: int, device: torch.device, align_corners: bool = False) -> Tensor:
    """Linear resizing as a source x target matrix."""
    identity = torch.eye(source, device=device)[None]
    return F.interpolate(identity, target, mode="linear", align_corners=align_corners)[0]


def crop_like(x: Tensor, other: Tensor) -> Tensor:
    """Drop the rows and columns that doubling adds to a map whose size was rounded up."""
    height, width = get_spatial_size(other)
    return x[..., :height, :width]
