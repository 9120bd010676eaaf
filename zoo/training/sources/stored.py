"""The batch source for a stored dataset: shuffled epochs of scenes and hand crops."""

import math
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import datasets
import numpy as np
import torch

from hand_bench.data.splits import SampleReader, check_same_size, has_transform
from hand_bench.inference.crop import CENTRE_JITTER, MARGIN, PADDING, compute_training_margin
from hand_bench.inference.rois import find_rois
from hand_bench.inference.sizes import Size, compute_working_size
from hand_bench.io.masks import resize_mask
from hand_bench.schemas import IGNORE, Schema
from zoo.training.recipes import Recipe
from zoo.training.sources.base import BatchSource, StepBatches, share_tensor
from zoo.training.sources.targets import CROPS, SCENES, Batch, Targets

CACHE_BYTES = 2 * 2**30
_SHARED_MEMORY = Path("/dev/shm")
_MAX_SIDE = 1280
_NEGATIVE_CROP_PROBABILITY = 0.08


class LabelledImage(NamedTuple):
    image: np.ndarray
    mask: np.ndarray

    def to_sample(self) -> Batch:
        return Batch(torch.from_numpy(self.image), Targets(torch.from_numpy(self.mask)))


class FrameCache:
    """Holds as many of a dataset's first frames as fit, each as an image and a mask.

    Every frame has a fixed offset, so two processes that decode it at once write the same bytes.
    """

    def __init__(self, sizes: Sequence[Size], *, shared: bool) -> None:
        capacity = CACHE_BYTES
        if shared and _SHARED_MEMORY.is_dir():  # small in a container, and the loader's batches need it too
            process_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            capacity = min(capacity, shutil.disk_usage(_SHARED_MEMORY).free // (4 * process_count))
        self._sizes, self._offsets = sizes, np.cumsum([0, *(4 * height * width for height, width in sizes)])
        count = int(np.searchsorted(self._offsets, capacity, "right")) - 1
        tensors = [torch.empty(int(self._offsets[count]), dtype=torch.uint8), torch.zeros(count).bool()]
        self._bytes, self._is_filled = map(share_tensor, tensors) if shared else tensors

    def get(self, index: int) -> tuple[np.ndarray, np.ndarray] | None:
        return self._get_views(index) if index < len(self._is_filled) and self._is_filled[index] else None

    def put(self, index: int, image: np.ndarray, mask: np.ndarray) -> None:
        if index < len(self._is_filled):
            cached_image, cached_mask = self._get_views(index)
            cached_image[:], cached_mask[:], self._is_filled[index] = image, mask, True

    def _get_views(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        height, width = self._sizes[index]
        data = self._bytes.numpy()[self._offsets[index] : self._offsets[index + 1]]
        image, mask = np.split(data, [3 * height * width])
        return image.reshape(height, width, 3), mask.reshape(height, width)


class StoredSource(BatchSource):
    """`sizes` are those of the dataset's images. A dataset with a transform is not cached."""

    def __init__(
        self, recipe: Recipe, seed: int, schema: Schema, dataset: datasets.Dataset, sizes: Sequence[Size]
    ) -> None:
        super().__init__(recipe, seed, schema, schema)
        self.reader, self.sizes = SampleReader(dataset), [self._limit_size(size) for size in sizes]
        self._cached_sizes = [] if has_transform(dataset) else self.sizes
        self.cache = FrameCache(self._cached_sizes, shared=False)
        self._orders: dict[int, tuple[int, np.ndarray]] = {}

    def iterate_steps(self, first_step: int, workers: int, device: torch.device) -> Iterator[StepBatches]:
        self.cache = FrameCache(self._cached_sizes, shared=workers > 1)
        return super().iterate_steps(first_step, workers, device)

    def get_frame_index(self, kind: int, position: int) -> int:
        epoch, offset = divmod(position, len(self.sizes))
        if self._orders.get(kind, (None,))[0] != epoch:
            self._orders[kind] = epoch, self.make_rng(kind, epoch, 0).permutation(len(self.sizes))
        return int(self._orders[kind][1][offset])

    def load_sample(self, kind: int, step: int, position: int) -> Batch:
        recipe, rng = self.recipe, self.make_rng(kind, position)
        frame = self.load_frame(self.get_frame_index(kind, position))
        if kind == CROPS:
            return sample_crop(frame, self.label_schema, recipe, rng).to_sample()
        # A batch has the aspect ratio of its first frame.
        size = self.sizes[self.get_frame_index(SCENES, step * self.shard_sizes[SCENES] * self.world_size)]
        if side := recipe.crop or recipe.stretch:
            size = side, side
        elif recipe.resolution:
            size = compute_working_size(size, recipe.resolution)
        return sample_scene(frame, size, recipe, rng).to_sample()

    def load_frame(self, index: int) -> LabelledImage:
        if cached := self.cache.get(index):
            return LabelledImage(*cached)
        sample = self.reader[index]
        image, mask = sample.image(), sample.mask()
        check_same_size(image, mask, f"Sample {sample.id}")
        self.label_schema.check_ids(mask, f"The mask of {sample.id}")
        if (size := self._limit_size(mask.shape)) != mask.shape:
            image, mask = image.resize(size[::-1], reducing_gap=2), resize_mask(mask, size)
        frame = LabelledImage(np.asarray(image), mask)
        self.cache.put(index, *frame)
        return frame

    def _limit_size(self, size: Size) -> Size:
        """A large image has more pixels than its scene or its hand crops can use."""
        max_side = max(_MAX_SIDE, 2 * (self.recipe.resolution or math.inf))
        return compute_working_size(size, max_side) if math.prod(size) > max_side**2 else size


def sample_scene(frame: LabelledImage, size: Size, recipe: Recipe, rng: np.random.Generator) -> LabelledImage:
    """Crop or pad a frame to `size`, at a random scale, angle and offset."""
    extent = np.array(frame.mask.shape[::-1])
    if recipe.stretch:
        scale = recipe.stretch / extent
    elif recipe.crop:
        scale = np.full(2, recipe.resolution / math.sqrt(extent.prod()) if recipe.resolution else 1)
    elif math.isclose(extent[0] / extent[1], size[1] / size[0], rel_tol=0.1):
        scale = size[::-1] / extent
    else:
        scale = np.full(2, math.sqrt(math.prod(size) / extent.prod()))
    scale = scale * math.exp(rng.uniform(math.log(recipe.min_scale), math.log(recipe.max_scale)))
    max_offset = np.abs(extent - size[::-1] / scale) / 2
    center = extent / 2 + rng.uniform(-max_offset, max_offset)
    return crop_frame(frame, size, center, scale, rng.uniform(-recipe.rotation, recipe.rotation), IGNORE)


def sample_crop(
    frame: LabelledImage, schema: Schema, recipe: Recipe, rng: np.random.Generator
) -> LabelledImage:
    """Crop one hand as the second pass would. Some crops are random, as after a false detection."""
    shape = np.array(frame.mask.shape)
    thumbnail = resize_mask(frame.mask, (shape * 96 // math.isqrt(shape.prod())).clip(1).tolist())
    rois = find_rois(np.isin(thumbnail, schema.hand_ids), frame.mask.shape)
    if rois and rng.random() > _NEGATIVE_CROP_PROBABILITY:
        x, y, side, _ = rois[rng.integers(len(rois))]
        center = np.array([x, y]) + side / MARGIN * rng.normal(0, CENTRE_JITTER, 2)
        span = side / MARGIN * compute_training_margin(rng.normal())
    else:
        center, span = rng.uniform(0, shape[::-1]), rng.uniform(0.15, 0.6) * math.sqrt(shape.prod())
    # The second pass pads its crops, so padding is labelled as background if the schema has one.
    padding_id = IGNORE if 0 in schema.hand_ids else 0
    degrees = rng.uniform(-recipe.rotation, recipe.rotation)
    return crop_frame(frame, (recipe.zoom,) * 2, center, np.full(2, recipe.zoom / span), degrees, padding_id)


def crop_frame(
    frame: LabelledImage, size: Size, center: np.ndarray, scale: np.ndarray, degrees: float, padding_id: int
) -> LabelledImage:
    """Crop a rotated rectangle at `size`. `center` and `scale` are (x, y), with the frame's corner at 0."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))

    def resample(array: np.ndarray, factor: int, interpolation: int, fill: int) -> np.ndarray:
        linear = np.array([[cos, -sin], [sin, cos]]) * scale * factor
        matrix = np.column_stack([linear, np.array(size[::-1]) / 2 - 0.5 - linear @ (center / factor - 0.5)])
        return cv2.warpAffine(array, matrix, size[::-1], flags=interpolation, borderValue=(fill,) * 3)

    # warpAffine samples points, so a large reduction would alias without this prefilter.
    image, factor = frame.image, max(1, min(int(1.25 / scale.max()), *frame.mask.shape[:2]))
    if factor > 1:
        image = cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    mask = resample(frame.mask, 1, cv2.INTER_NEAREST, padding_id)
    return LabelledImage(resample(image, factor, cv2.INTER_LINEAR, PADDING), mask)
