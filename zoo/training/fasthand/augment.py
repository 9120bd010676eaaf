"""Augmentation for fasthand and the joint head, with gloves, blur, occluders and negatives."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hand_bench.schemas import IGNORE
from zoo.models.fasthand_networks import CROP_SIZE, PAD_VALUE
from zoo.models.joint_head import HEAD_CROP_SIZE, make_grid
from zoo.training.fasthand.samples import CROP_MARGIN, SCENE_SIZE
from zoo.training.sources.augmentation import Augmentation, apply_shading, blur, randomize_colors
from zoo.training.sources.targets import CROPS, Batch, RandomSampler, warp_batch

_DEFORMATION = 1.2

HandTargets = dict[str, Tensor]
"""`masks` in `MASK_CLASSES`, `flags` for crops, and `joints` and `visibility` if the source has joints."""


class HandAugmentation(Augmentation):
    """Converts a batch to images in 0..255, their `HandTargets` and the batch's kind."""

    def __call__(self, kind: int, batch: Batch) -> tuple:
        rng, batch = RandomSampler(batch.images), self.flip_randomly(batch)
        augment = self._augment_crops if kind == CROPS else self._augment_scenes
        images, is_valid, targets = augment(rng, batch)
        return (255 * images).where(is_valid, PAD_VALUE), targets, kind

    def _augment_crops(self, rng: RandomSampler, batch: Batch) -> tuple[Tensor, Tensor, HandTargets]:
        size, rotation_probability = (HEAD_CROP_SIZE, 0.25) if self.recipe.joint_head else (CROP_SIZE, 0.04)
        is_rotated = rng.sample_bernoulli(rotation_probability)
        jitter = 1 + 1.3 * (rng.sample_bernoulli(0.25) | is_rotated)
        scale, shift = (
            (jitter * rng.sample_normal(0.08)).exp() / CROP_MARGIN,
            jitter * rng.sample_normal(0.06, 2),
        )
        angle = jitter * rng.sample_normal(0.13) + is_rotated * rng.sample_uniform(0, math.tau)
        images, warped, is_inside = warp_batch(batch, (size, size), scale, angle, shift, _DEFORMATION)
        assert batch.targets.instances is not None and warped.instances is not None
        masks = _convert_masks(warped.mask, warped.instances > 0) * is_inside
        images, masks, photos, fill = self._replace_background(rng, images, masks)

        grid = make_grid(size, rng.device)
        occluder = ((grid - rng.sample_uniform(-0.9, 0.9, 2)) / rng.sample_uniform(0.08, 0.4, 2)) ** 2
        is_occluded = (occluder.sum(1, keepdim=True) < 1) & rng.sample_bernoulli(0.2)
        is_negative, normal = rng.sample_bernoulli(0.06), rng.sample_uniform(0, math.tau)
        is_covered = is_occluded | is_negative | ~is_inside
        is_past_border = grid[:, :1] * normal.cos() + grid[:, 1:] * normal.sin() > rng.sample_uniform(0, 1)
        is_valid = ~(is_past_border & rng.sample_bernoulli(0.22))
        is_shown = is_valid & ~is_covered
        masks = masks * is_shown
        images = _augment_appearance(rng, images.where(~is_covered, fill), masks, photos)

        hand_number = batch.targets.instances.flatten(1).amax(1)
        flags = [(hand_number > 0) & ~is_negative.flatten(), hand_number == 2]  # presence and right
        targets = {"masks": masks}
        if warped.joints is not None:
            joints = (warped.joints * warped.joints[..., 4:]).sum(1)
            shown = F.grid_sample(is_shown.float(), joints[:, :, None, :2], "nearest", align_corners=False)
            targets |= {"joints": joints[..., :3], "visibility": joints[..., 3] * shown[:, 0, :, 0]}
        return images, is_valid, targets | {"flags": torch.stack(flags, 1)}

    def _augment_scenes(self, rng: RandomSampler, batch: Batch) -> tuple[Tensor, Tensor, HandTargets]:
        zoom = 0.55 * rng.sample_bernoulli(0.15) - 0.5 * rng.sample_bernoulli(0.08)
        scale = (rng.sample_normal(0.25) + zoom - 0.05).exp()
        quarter_turns = rng.sample_uniform(0, 4).floor() * rng.sample_bernoulli(0.15)
        angle, shift = rng.sample_normal(0.1) + quarter_turns * math.pi / 2, rng.sample_normal(0.12, 2)
        images, warped, is_inside = warp_batch(batch, SCENE_SIZE, scale, angle, shift, _DEFORMATION)
        masks = _convert_masks(warped.mask, torch.zeros_like(is_inside[:, 0])) * is_inside
        images, masks, photos, fill = self._replace_background(rng, images, masks)
        is_scene = ~rng.sample_bernoulli(0.04)
        images = _augment_appearance(rng, images.where(is_inside & is_scene, fill), masks, photos)
        targets = {"masks": masks * is_scene}
        if warped.joints is not None:
            joints = warped.joints[..., :2]
            is_in_view = (joints.abs().amax(3) < 1) & is_scene[..., 0]
            targets |= {"joints": joints, "visibility": warped.joints[..., 3] * is_in_view}
        return images, is_inside | rng.sample_bernoulli(0.6), targets

    def _replace_background(self, rng: RandomSampler, images: Tensor, masks: Tensor) -> tuple[Tensor, ...]:
        """Composite some images' people, or only their hands, onto a fill, which may have a skin color.

        Returns the images, the masks, the photos (smooth noise if the source has none) and the fill.
        """
        photos = self.sample_photos(images)
        if photos is None:
            photos = F.interpolate(rng.sample_normal(1, 3, 8), images.shape[2:], mode="bicubic").sigmoid()
        fill, channel = photos.roll(1, 0), torch.arange(3, device=rng.device).view(1, 3, 1, 1)
        skin = (0.25 + fill.mean(1, keepdim=True)) * (-rng.sample_uniform(0.1, 0.35) * channel**0.6).exp()
        fill = fill.lerp(skin.clamp(0, 1), 0.85 * rng.sample_bernoulli(0.2))
        is_cut_out = rng.sample_bernoulli(0.04)
        masks = masks * ~(is_cut_out & (masks == 1))
        is_background = ((masks == 0) & (is_cut_out | rng.sample_bernoulli(0.2))).float()
        return images.lerp(fill, (1.3 * blur(is_background, 3) - 0.15).clamp(0, 1)), masks, photos, fill


def _convert_masks(masks: Tensor, is_own_hand: Tensor) -> Tensor:
    """Convert N x H x W ids of the `finger` schema to N x 1 x H x W indices of `MASK_CLASSES`."""
    part = (masks - 2) % 6  # thumb, palm, long fingers; `MASK_CLASSES` has the palm last
    own_class = torch.where(part == 1, 8, 2 + part.clamp(min=1))
    converted = own_class.where(is_own_hand, masks.clamp(max=2))
    return converted.where(masks != IGNORE, IGNORE)[:, None]


def _augment_appearance(rng: RandomSampler, images: Tensor, masks: Tensor, photos: Tensor) -> Tensor:
    """Randomize skin, lighting, optics and sensor. `photos` supplies shadow and texture patterns."""
    size, hand_alpha = images.shape[-1], blur(((masks > 1) & (masks != IGNORE)).float(), 3)
    glove = rng.sample_uniform(0.1, 1.6, 3) * images.mean(1, keepdim=True)
    images = images.lerp(glove, hand_alpha * rng.sample_bernoulli(0.05))
    lighting = F.interpolate(rng.sample_normal(0.2, 1, 4), size, mode="bilinear") * rng.sample_bernoulli(0.5)
    skin_shift = (rng.sample_normal(0.15) + rng.sample_normal(0.06, 3)) * rng.sample_bernoulli(0.2)
    images = images * (lighting + hand_alpha * skin_shift).exp()
    images = apply_shading(rng, images, photos, 0.4, 1.2, 1.6 * (0.4 + 0.6 * hand_alpha))

    x, y = (make_grid(9, rng.device) * 4.5).split(1, 1)
    direction, length = (
        rng.sample_uniform(0, math.pi),
        rng.sample_uniform(0.5, 3.5) * rng.sample_bernoulli(0.2),
    )
    along, across = x * direction.cos() + y * direction.sin(), y * direction.cos() - x * direction.sin()
    sigma = 0.2 + rng.sample_uniform(0, 1.3) * rng.sample_bernoulli(0.25)
    kernels = (-0.5 * ((along / (sigma + length)) ** 2 + (across / sigma) ** 2)).exp()
    padded = F.pad(images, (4, 4, 4, 4), mode="replicate").transpose(0, 1).contiguous()
    images = F.conv2d(padded, kernels / kernels.sum((2, 3), keepdim=True), groups=len(kernels)).transpose(
        0, 1
    )
    images = images.lerp(blur(images, 3), rng.sample_uniform(-2, 0) * rng.sample_bernoulli(0.35))

    strength = rng.sample_bernoulli(0.85) * (0.9 + 0.8 * rng.sample_bernoulli(0.15))
    images = randomize_colors(rng, images, strength, 0.05, (0.28, 0.17, 0.07, 0.2, 0.18))
    images = images.lerp(rng.sample_uniform(0.5, 1), rng.sample_uniform(0, 0.45) * rng.sample_bernoulli(0.08))
    blotches = F.interpolate(rng.sample_normal(0.6, 3, size // 4), size, mode="bilinear")
    noise = (
        torch.randn_like(images) * rng.sample_uniform(0, 1) ** 3 + blotches * rng.sample_uniform(0, 1) ** 3
    )
    return (images + 0.025 * strength * noise).clamp(0, 1)
