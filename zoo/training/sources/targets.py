"""A training batch, with the one flip and the one warp that keep images and targets aligned.

Shapes are static and no value is read back from the device, so a CUDA graph can capture these functions.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

SCENES, CROPS = 0, 1
"""The kinds of batch in a step: whole frames and hand crops."""


class Targets(NamedTuple):
    """Even hand indices are left hands, and odd ones right hands. Mask-only data leaves the rest None."""

    mask: Tensor
    """N x H x W uint8 class ids."""
    instances: Tensor | None = None
    """N x H x W uint8: 1 + the hand index, or 0."""
    joints: Tensor | None = None
    """N x hands x 21 x 5: x and y in -1..1, depth in the unit of x, visibility, and 1 if annotated."""


class Batch(NamedTuple):
    images: Tensor
    """N x H x W x 3 uint8."""
    targets: Targets


def map_tensors(function: Callable[..., Tensor], *batches: Batch) -> Batch:
    """Apply `function` to the corresponding tensors of one or more batches."""
    fields = zip(*(batch.targets for batch in batches), strict=True)
    targets = [None if tensors[0] is None else function(*tensors) for tensors in fields]
    return Batch(function(*(batch.images for batch in batches)), Targets._make(targets))


class RandomSampler:
    """Random tensors that broadcast over an N x C x H x W batch."""

    def __init__(self, images: Tensor) -> None:
        self.batch_size, self.device = len(images), images.device

    def sample_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(self.batch_size, channels, 1, 1, device=self.device).uniform_(low, high)

    def sample_normal(self, std: float, channels: int = 1, size: int = 1) -> Tensor:
        return torch.empty(self.batch_size, channels, size, size, device=self.device).normal_(0, std)

    def sample_bernoulli(self, probability: float) -> Tensor:
        return self.sample_uniform(0, 1) < probability


def flip_batch(batch: Batch, is_flipped: Tensor, swap_table: Tensor) -> Batch:
    """Mirror the samples where `is_flipped` is true, swapping their left and right classes and hands."""
    mask, instances, joints = batch.targets
    if instances is not None:
        instances = (((instances - 1) ^ 1) + 1).flip(2) * (instances.flip(2) > 0)
    if joints is not None:
        joints = joints.unflatten(1, (-1, 2)).flip(2).flatten(1, 2)
        joints = torch.cat([-joints[..., :1], joints[..., 1:]], 3)
    mirrored = Batch(batch.images.flip(2), Targets(swap_table[mask.flip(2).int()], instances, joints))
    return map_tensors(
        lambda new, old: new.where(is_flipped.view(-1, *[1] * (old.ndim - 1)), old), mirrored, batch
    )


def warp_batch(
    batch: Batch, size: tuple[int, int], scale: Tensor, angle: Tensor, shift: Tensor, deformation: float = 1
) -> tuple[Tensor, Targets, Tensor]:
    """Resample a batch to `size` under a similarity transform, plus random stretch, shear and elastic warp.

    `scale` is the output's extent as a fraction of the input's, `angle` is in radians, and `shift`
    (N x 2 x 1 x 1) is the output's center in the input's -1..1 coordinates. `deformation` scales the rest.

    Returns N x 3 x H x W images in [0, 1], their targets, and the N x 1 x H x W pixels that lie inside the
    input. The other pixels repeat its border.
    """
    rng, aspect_ratio = RandomSampler(batch.images), size[1] / size[0]
    stretch, shear = rng.sample_normal(0.05 * deformation).exp(), rng.sample_normal(0.04 * deformation)
    a, b = scale * stretch * angle.cos(), scale * stretch * (shear - angle.sin()) / aspect_ratio
    c, d = scale / stretch * angle.sin() * aspect_ratio, scale / stretch * angle.cos()
    elastic = rng.sample_normal(0.02 * deformation, 2, 6) * rng.sample_bernoulli(0.6)
    elastic = F.interpolate(elastic, 21, mode="bicubic", align_corners=True)
    y, x = ((2 * torch.arange(length, device=rng.device) + 1) / length - 1 for length in size)
    grid = torch.cat([a * x + b * y[:, None], c * x + d * y[:, None]], 1) + shift
    grid = grid + F.interpolate(elastic, size, mode="bilinear")

    def resample(values: Tensor, points: Tensor, mode: str = "bilinear") -> Tensor:
        return F.grid_sample(values.float(), points.permute(0, 2, 3, 1), mode, "border", align_corners=False)

    mask, instances, joints = batch.targets
    mask = resample(mask[:, None], grid, "nearest")[:, 0].byte()
    if instances is not None:
        instances = resample(instances[:, None], grid, "nearest")[:, 0].byte()
    if joints is not None:
        source = points = joints[..., :2].movedim(3, 1) - shift
        displacement = torch.zeros_like(source)
        for _ in range(3):  # fixed-point inversion of the elastic displacement
            x, y = (source - displacement).split(1, 1)
            points = torch.cat([d * x - b * y, a * y - c * x], 1) / (a * d - b * c)
            displacement = resample(elastic, points)
        joints = torch.cat([points.movedim(1, 3), joints[..., 2:3] / scale, joints[..., 3:]], 3)
    images = resample(batch.images.permute(0, 3, 1, 2), grid) / 255
    return images, Targets(mask, instances, joints), grid.abs().amax(1, keepdim=True) <= 1
