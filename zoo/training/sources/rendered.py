"""Batch sources on the renderer's training stream: new frames for every step, or a pool on the device."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hand_bench.inference.sizes import compute_working_size
from hand_bench.render import Backgrounds, render_crop, render_scene
from hand_bench.render.random import Random
from hand_bench.schemas import SCHEMAS, Schema
from zoo.training.recipes import Recipe
from zoo.training.sources.base import BatchSource, StepBatches
from zoo.training.sources.stored import LabelledImage, sample_scene
from zoo.training.sources.targets import CROPS, Batch, map_tensors

_FIRST_SEED = 10**6  # above the seeds of the stored `train` split
_ASPECT_RATIOS = ((1, 1), (3, 4), (1, 1), (4, 3), (3, 4), (9, 16))
"""Height and width of the scenes in consecutive steps."""
_MAX_PHOTO_COUNT = 2048


class RenderedSource(BatchSource):
    """Renders every sample. Masks stay in `parts` until after the flip, which is then valid in any schema."""

    def __init__(self, recipe: Recipe, seed: int, schema: Schema, backgrounds: Backgrounds | None) -> None:
        super().__init__(recipe, seed, SCHEMAS["parts"], schema)
        self.backgrounds = backgrounds

    def get_frame_seed(self, kind: int, position: int) -> int:
        return _FIRST_SEED + (self.seed << 40) + 2 * position + kind

    def load_sample(self, kind: int, step: int, position: int) -> Batch:
        recipe, seed = self.recipe, self.get_frame_seed(kind, position)
        options: dict[str, Any] = {"backgrounds": self.backgrounds, "version": recipe.render_version}
        if kind == CROPS:
            frame = render_crop(seed, recipe.zoom, **options)
            return LabelledImage(frame.image, frame.mask).to_sample()
        aspect_ratio = _ASPECT_RATIOS[step % len(_ASPECT_RATIOS)]
        size = compute_working_size(aspect_ratio, recipe.stretch or recipe.resolution or 320)
        frame = render_scene(seed, size, **options)
        scene = LabelledImage(frame.image, frame.mask)
        if recipe.crop:
            scene = sample_scene(scene, (recipe.crop, recipe.crop), recipe, self.make_rng(kind, position, 1))
        return scene.to_sample()

    def sample_photos(self) -> Tensor | None:
        if self.backgrounds is None:
            return None
        rng, count = Random(f"photos {self.seed}"), min(8 * len(self.backgrounds), _MAX_PHOTO_COUNT)
        photos = np.stack([self.backgrounds.view(rng, (192, 192))[..., :3] for _ in range(count)])
        return torch.from_numpy(photos).permute(0, 3, 1, 2).contiguous()


class DevicePool(BatchSource):
    """Renders 1 / `reuse` of each batch, and samples the rest from the frames of the last `pool_steps` steps.

    Those frames stay in ring buffers on the device, one for each kind and aspect ratio. A resumed run
    renders them again.
    """

    def __init__(self, source: RenderedSource) -> None:
        super().__init__(source.recipe, source.seed, source.label_schema, source.schema)
        source.shard_sizes = {kind: math.ceil(n / self.recipe.reuse) for kind, n in self.shard_sizes.items()}
        self.source = source

    def sample_photos(self) -> Tensor | None:
        return self.source.sample_photos()

    def iterate_steps(self, first_step: int, workers: int, device: torch.device) -> Iterator[StepBatches]:
        period = len(_ASPECT_RATIOS)
        depth = math.ceil(self.recipe.pool_steps / period)
        start = max(first_step - depth * period + 1, 0)
        buffers: dict[tuple[int, int], Batch] = {}

        def allocate(tensor: Tensor) -> Tensor:
            return tensor.new_empty(depth, *tensor.shape)

        def mix_batch(kind: int, step: int, fresh: Batch) -> Batch:
            cycle, phase = divmod(step, period)
            if (kind, phase) not in buffers:
                buffers[kind, phase] = map_tensors(allocate, fresh)
            buffer, count = buffers[kind, phase], len(fresh.images)
            map_tensors(lambda stored, new: stored[cycle % depth].copy_(new), buffer, fresh)
            rng = self.make_rng(kind, step, self.rank, 0)
            indices = rng.integers(min(cycle + 1, depth) * count, size=self.shard_sizes[kind])
            indices[:count] = cycle % depth * count + np.arange(count)
            on_device = torch.from_numpy(indices).to(device, non_blocking=device.type == "cuda")
            return map_tensors(lambda stored: stored.flatten(0, 1)[on_device], buffer)

        for step, rendered in enumerate(self.source.iterate_steps(start, workers, device), start):
            batches = {kind: mix_batch(kind, step, fresh) for kind, fresh in rendered.items()}
            if step >= first_step:
                yield batches
