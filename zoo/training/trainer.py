"""One training step on one device: augmentation, forward, backward and update."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from hand_bench.runtime.distributed import get_world_size
from zoo.models.base import Objective
from zoo.registered import RegisteredModel
from zoo.training.devices import configure_cuda, enable_autocast, select_precision
from zoo.training.objectives import HINT_WEIGHT, DistillationObjective
from zoo.training.optimizers import make_optimizers
from zoo.training.recipes import Recipe
from zoo.training.sources.base import StepBatches
from zoo.training.sources.targets import Batch, map_tensors

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_MIN_STEPS_FOR_CUDNN_BENCHMARK = 5000
_MAX_GRAPH_COUNT = 8


class Trainer:
    """An objective and its optimizers. `augment(kind, batch)` returns its arguments, images first."""

    def __init__(
        self,
        objective: Objective,
        augment: Callable[[int, Batch], tuple],
        recipe: Recipe,
        device: torch.device,
        rate_multipliers: Mapping[nn.Parameter, float] | None = None,
    ) -> None:
        self.objective, self._augment = objective.train().to(device), augment
        self.recipe, self.device, self.precision = recipe, device, select_precision(recipe.precision, device)
        # A registered module may call `view` on its features, or have layers that it never runs.
        is_registered = isinstance(objective.model, RegisteredModel)
        channels_last = not is_registered if recipe.channels_last is None else recipe.channels_last
        self._memory_format = torch.channels_last if channels_last else torch.contiguous_format
        for parameter in objective.parameters():
            if channels_last and parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        self.optimizers = make_optimizers(objective, recipe, rate_multipliers)
        self._parameters = list(objective.parameters())
        self._are_norms_frozen = False
        self._ddp: DistributedDataParallel | None = None
        self._graphs: _GraphCache | None = None
        if get_world_size() > 1:
            is_partial = is_registered or objective.model.architecture == "fasthand"
            self._ddp = DistributedDataParallel(objective, find_unused_parameters=is_partial)
        elif recipe.cuda_graph and device.type == "cuda":
            self._graphs = _GraphCache(device)

    def run_step(self, batches: StepBatches, learning_rate: float) -> Tensor:
        """Update the weights once. The returned loss is still on the device."""
        with configure_cuda(self.precision, self.recipe.steps >= _MIN_STEPS_FOR_CUDNN_BENCHMARK):
            if self._graphs:
                return self._graphs.run(self.update_weights, batches, learning_rate)
            return self.update_weights(batches, learning_rate)

    def update_weights(self, batches: StepBatches, learning_rate: float | Tensor) -> Tensor:
        """Weight each batch's loss by its pixel count. Nothing here may synchronize with the device."""
        pixel_count = sum(batch.targets.mask.numel() for batch in batches.values())
        total_loss = torch.zeros((), device=self.device)
        if isinstance(self.objective, DistillationObjective):
            self.objective.hint_weight = HINT_WEIGHT * learning_rate / self.recipe.learning_rate
        for number, (kind, batch) in enumerate(batches.items(), 1):
            images, *targets = self._augment(kind, batch)
            images = images.contiguous(memory_format=self._memory_format)
            with self._ddp.no_sync() if self._ddp and number < len(batches) else nullcontext():
                with enable_autocast(self.precision, self.device):
                    loss = (self._ddp or self.objective)(images, *targets)
                loss = loss * (batch.targets.mask.numel() / pixel_count)
                loss.backward()
            total_loss += loss.detach()
        for parameter in self._parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = parameter.grad.to_dense()
        if self.recipe.clip_norm:
            nn.utils.clip_grad_norm_(self._parameters, self.recipe.clip_norm)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"], group["capturable"] = learning_rate * group.get("share", 1), bool(self._graphs)
            with enable_autocast(self.precision, self.device):
                optimizer.step()
            optimizer.zero_grad()
        return total_loss

    def freeze_norms(self) -> None:
        """Use the running statistics from now on: scenes and crops differ, but inference has one set."""
        if not self._are_norms_frozen:
            for layer in self.objective.modules():
                if isinstance(layer, BATCH_NORMS):
                    layer.eval()
            self._are_norms_frozen, self._graphs = True, self._graphs and _GraphCache(self.device)

    def broadcast_buffers(self) -> None:
        if self._ddp:
            for buffer in self.objective.buffers():
                dist.broadcast(buffer, 0)

    def state_dict(self) -> dict[str, Any]:
        optimizer_states = [optimizer.state_dict() for optimizer in self.optimizers]
        return {"objective": dict(self.objective.state_dict()), "optimisers": optimizer_states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(state["objective"])
        for optimizer, optimizer_state in zip(self.optimizers, state["optimisers"], strict=True):
            optimizer.load_state_dict(optimizer_state)


class _GraphCache:
    """A CUDA graph of the whole step for each batch shape, which removes the cost of launching its kernels.

    A shape's first step runs eagerly, to allocate the optimizers' state and cuDNN's plans. Its second is
    captured. The graphs share one memory pool, since they never run concurrently.
    """

    def __init__(self, device: torch.device) -> None:
        self._stream, self._memory_pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._learning_rate = torch.zeros((), device=device)
        self._seen_shapes: set[tuple] = set()
        self._graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, StepBatches, Tensor]] = {}

    def run(
        self, step: Callable[[StepBatches, Tensor], Tensor], batches: StepBatches, learning_rate: float
    ) -> Tensor:
        shapes = tuple(batch.images.shape for batch in batches.values())
        caller_stream = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(caller_stream)
        with torch.cuda.stream(self._stream):
            self._learning_rate.fill_(learning_rate)
            if shapes in self._seen_shapes - self._graphs.keys() and len(self._graphs) < _MAX_GRAPH_COUNT:
                graph = torch.cuda.CUDAGraph()
                inputs = {kind: map_tensors(torch.clone, batch) for kind, batch in batches.items()}
                # thread_local lets the loader's thread pin memory during the capture.
                with torch.cuda.graph(graph, self._memory_pool, self._stream, "thread_local"):
                    loss = step(inputs, self._learning_rate)
                self._graphs[shapes] = graph, inputs, loss
            if shapes in self._graphs:
                graph, inputs, loss = self._graphs[shapes]
                for kind, batch in batches.items():
                    map_tensors(Tensor.copy_, inputs[kind], batch)
                graph.replay()
                loss = loss.clone()
            else:
                self._seen_shapes.add(shapes)
                loss = step(batches, self._learning_rate)
        caller_stream.wait_stream(self._stream)
        return loss
