"""Augmentation on the training device, for batches from any source.

The renderer has one body shape and smooth skin. Strong augmentation therefore deforms the shapes, and
overlays the shadows and textures of other images.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hand_bench.inference.crop import PADDING
from hand_bench.schemas import IGNORE
from zoo.training.recipes import Recipe
from zoo.training.sources.base import BatchSource
from zoo.training.sources.targets import CROPS, SCENES, Batch, RandomSampler, flip_batch, warp_batch

_ZOOM_RANGES = {SCENES: (0.8, 1.35), CROPS: (0.92, 1.18)}


class Augmentation:
    """Converts a source's batch to an objective's arguments: images in [0, 1], and masks."""

    def __init__(self, source: BatchSource, recipe: Recipe, device: torch.device) -> None:
        schema = source.label_schema
        self.recipe = recipe
        self._merge_table = torch.tensor(schema.merge_table(source.schema), device=device).long()
        self._swap_table = torch.tensor(schema.swap_table, device=device) if schema.can_mirror else None
        photos = source.sample_photos() if recipe.strong_augmentation else None
        self._photos = None if photos is None else photos.to(device)

    def __call__(self, kind: int, batch: Batch) -> tuple:
        rng, batch = RandomSampler(batch.images), self.flip_randomly(batch)
        if not self.recipe.strong_augmentation:
            images = jitter_colors(rng, batch.images.permute(0, 3, 1, 2) / 255, self.recipe)
            return images, self._merge_table[batch.targets.mask.int()]
        size = batch.images.shape[1], batch.images.shape[2]
        low, high = map(math.log, _ZOOM_RANGES[kind])
        scale = (-rng.sample_uniform(low, high)).exp()
        quarter_turns = rng.sample_uniform(1, 4).floor() * rng.sample_bernoulli(0.15)
        angle = quarter_turns * math.pi / 2 + rng.sample_normal(math.radians(7)) * rng.sample_bernoulli(0.5)
        shift = rng.sample_uniform(-1, 1, 2) * (1 - scale)
        images, (mask, *_), is_inside = warp_batch(batch, size, scale, angle, shift)
        photos = self.sample_photos(images)
        images = apply_shading(rng, images, (images if photos is None else photos).roll(1, 0))
        if kind == SCENES:  # a crop exceeds its input only slightly, and keeps the repeated border
            images = images.where(is_inside, PADDING / 255 if photos is None else photos)
            mask = mask.where(is_inside[:, 0], IGNORE if photos is None else 0)
        return apply_sensor_effects(rng, images), self._merge_table[mask.int()]

    def flip_randomly(self, batch: Batch) -> Batch:
        if not self.recipe.flip or self._swap_table is None:
            return batch
        return flip_batch(batch, RandomSampler(batch.images).sample_bernoulli(0.5), self._swap_table)

    def sample_photos(self, images: Tensor) -> Tensor | None:
        """Return random background photos with the shape and range of `images`, if the source has any."""
        if self._photos is None:
            return None
        indices = torch.randint(len(self._photos), (len(images),), device=images.device)
        return F.interpolate(self._photos[indices] / 255, images.shape[2:], mode="bilinear")


def blur(images: Tensor, kernel_size: int) -> Tensor:
    return F.avg_pool2d(images, kernel_size, 1, kernel_size // 2, count_include_pad=False)


def jitter_colors(rng: RandomSampler, images: Tensor, recipe: Recipe) -> Tensor:
    """Change brightness, channel offsets and contrast, each with its probability in `recipe`."""
    gain = 1 + rng.sample_uniform(-0.25, 0.3) * rng.sample_bernoulli(recipe.brightness)
    offset = rng.sample_uniform(-15 / 255, 15 / 255, 3) * rng.sample_bernoulli(recipe.channel_shift)
    contrast = 1 + rng.sample_uniform(-0.3, 0.3) * rng.sample_bernoulli(recipe.contrast)
    return (images * (gain * contrast) + (0.5 + (offset - 0.5) * contrast)).clamp(0, 1)


def apply_shading(
    rng: RandomSampler,
    images: Tensor,
    patterns: Tensor,
    probability: float = 0.5,
    shadow_gain: float = 1.1,
    texture_gain: float | Tensor = 1.3,
) -> Tensor:
    """Apply the low frequencies of `patterns` as shadows, and their high frequencies as texture."""
    luminance = patterns.mean(1, keepdim=True)
    low_frequency = blur(luminance, 7)
    shadows, texture = low_frequency - luminance.mean((2, 3), keepdim=True), luminance - low_frequency
    shadows = shadows * (rng.sample_uniform(0, shadow_gain) * rng.sample_bernoulli(probability))
    texture = texture * (rng.sample_uniform(0, 1) * rng.sample_bernoulli(probability) * texture_gain)
    return images * (shadows + texture).exp()


def randomize_colors(
    rng: RandomSampler, images: Tensor, strength: Tensor, grey_probability: float, stds: tuple[float, ...]
) -> Tensor:
    """`stds` are those of the logarithms of saturation, gain, channel gain, gamma and contrast."""
    saturation, gain, channel_gain, gamma, contrast = (
        (strength * rng.sample_normal(std, channels)).exp()
        for std, channels in zip(stds, (1, 1, 3, 1, 1), strict=True)
    )
    images = images.mean(1, keepdim=True).lerp(images, saturation * ~rng.sample_bernoulli(grey_probability))
    images = ((images * (gain * channel_gain)).clamp(1e-4, 1).log() * gamma).exp()
    return images.mean((1, 2, 3), keepdim=True).lerp(images, contrast)


def apply_sensor_effects(rng: RandomSampler, images: Tensor) -> Tensor:
    """Randomize sharpness, colors and noise."""
    strength = rng.sample_bernoulli(0.8) * (1.0 + rng.sample_bernoulli(0.15))
    images = images.lerp(blur(images, 3), rng.sample_uniform(-1.5, 1) * rng.sample_bernoulli(0.4))
    images = randomize_colors(rng, images, strength, 0.027, (0.25, 0.13, 0.06, 0.16, 0.15))
    noise_std = 0.02 * strength * rng.sample_uniform(0, 1) ** 3
    return images.addcmul(torch.randn_like(images), noise_std).clamp(0, 1)
