"""The interface of a batch source, and the loader processes that run it."""

import math
import multiprocessing
from collections.abc import Iterator
from contextlib import suppress

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from hand_bench.errors import HandBenchError
from hand_bench.runtime.distributed import get_rank, get_world_size
from hand_bench.schemas import Schema
from zoo.training.recipes import Recipe
from zoo.training.sources.targets import CROPS, SCENES, Batch, map_tensors

StepBatches = dict[int, Batch]
"""One process's batches for one step, by kind."""


class BatchSource(Dataset):
    """Each step's batches are a pure function of the seed and the step index, so a run resumes exactly.

    Masks hold ids of `label_schema`, which the augmentation merges into the model's `schema`.
    """

    def __init__(self, recipe: Recipe, seed: int, label_schema: Schema, schema: Schema) -> None:
        self.recipe, self.seed, self.label_schema, self.schema = recipe, seed, label_schema, schema
        self.rank, self.world_size = get_rank(), get_world_size()
        scene_count = 0 if recipe.joint_head else recipe.batch_size
        sizes = {SCENES: scene_count, CROPS: recipe.zoom_batch_size if schema.hand_ids else 0}
        self.shard_sizes = {kind: math.ceil(size / self.world_size) for kind, size in sizes.items() if size}
        self.samples_per_step = self.world_size * sum(self.shard_sizes.values())

    def load_sample(self, kind: int, step: int, position: int) -> Batch:
        """Return the sample at `position` in the sequence of its kind, with no batch dimension."""
        raise NotImplementedError

    def sample_photos(self) -> Tensor | None:
        """Return N x 3 x H x W uint8 images without people, for augmentation, if the source has any."""
        return None

    def get_positions(self, kind: int, step: int) -> range:
        """Return this process's positions in the infinite sequence of samples of one kind."""
        count = self.shard_sizes[kind] * self.world_size
        return range(step * count + self.rank, (step + 1) * count, self.world_size)

    def make_rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(key), *key])

    def __getitem__(self, step: int) -> StepBatches | HandBenchError:
        batches = {}
        try:
            for kind in self.shard_sizes:
                samples = [self.load_sample(kind, step, index) for index in self.get_positions(kind, step)]
                batch = map_tensors(lambda *tensors: torch.stack(tensors), *samples)
                batches[kind] = map_tensors(share_tensor, batch) if get_worker_info() else batch
        except HandBenchError as error:
            return error  # raised in a worker, it would be wrapped in a traceback
        return batches

    def iterate_steps(self, first_step: int, workers: int, device: torch.device) -> Iterator[StepBatches]:
        """Yield the batches of each step from `first_step` on, on `device`."""
        if workers:
            _check_workers_can_start()
        for batches in DataLoader(
            self,
            batch_size=None,
            sampler=range(first_step, 2**40),
            num_workers=workers,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),
            worker_init_fn=_disable_opencv_threads,
        ):
            if isinstance(batches, HandBenchError):
                raise batches
            yield {
                kind: map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"), batch)
                for kind, batch in batches.items()
            }


def share_tensor(tensor: Tensor) -> Tensor:
    """Move a tensor to shared memory. In a worker's queue thread, a failure would hang the loader."""
    try:
        return tensor.share_memory_()
    except RuntimeError:
        raise HandBenchError(
            "Shared memory is too small for the loader processes. Pass --workers 0, or start the container "
            "with a larger --shm-size, such as --shm-size=8g."
        ) from None


def exit_if_importing_main() -> None:
    """Exit a new process that reaches a training call while it imports a script without a main guard."""
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise SystemExit(1)


def _check_workers_can_start() -> None:
    """Start an empty process first: sending a large dataset to a worker that has exited can hang."""
    with suppress(OSError, EOFError):  # raised when the fork server itself exits
        process = multiprocessing.Process(daemon=True)
        process.start()
        process.join()
        if process.exitcode == 0:
            return
    raise HandBenchError(
        'A loader process cannot start: put the training call under `if __name__ == "__main__":`, or pass '
        "workers=0."
    )


def _disable_opencv_threads(worker_index: int) -> None:
    cv2.setNumThreads(0)
