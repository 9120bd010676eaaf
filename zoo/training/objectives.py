"""A recipe's loss on logits of any resolution, and distillation of features (Romero et al., 2015)."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.errors import HandBenchError
from hand_bench.schemas import SCHEMAS, Schema
from zoo.losses import LOSSES, dice
from zoo.models.base import Criterion, Objective, SegmentationModel
from zoo.models.layers.blocks import get_spatial_size, make_resize_matrix, resize
from zoo.training.recipes import Recipe

HINT_WEIGHT = 16
"""At the full learning rate. It decays with the rate, so the run ends on the supervised loss."""


def make_criterion(recipe: Recipe, schema: Schema) -> Criterion:
    keys = {"focal": ("gamma",), "balanced-focal": ("alpha", "gamma")}.get(recipe.loss, ())
    loss = functools.partial(LOSSES[recipe.loss], **{key: getattr(recipe, key) for key in keys})
    on_fingers = recipe.dice_on_fingers and schema.merges_to("finger")
    overlap = _make_merged_dice(schema, SCHEMAS["finger"]) if on_fingers else dice

    def compute_loss(logits: Tensor, target: Tensor) -> Tensor:
        with torch.autocast(logits.device.type, enabled=False):
            logits, target = align_to_target(logits, target, recipe.loss_stride)
            return loss(logits, target) + (recipe.dice * overlap(logits, target) if recipe.dice else 0)

    return compute_loss


def _make_merged_dice(schema: Schema, coarser: Schema) -> Callable[[Tensor, Tensor], Tensor]:
    """Dice on the summed probabilities of each coarser class."""

    @functools.cache  # a copy to a GPU would synchronize at every step
    def get_tables(device: torch.device) -> tuple[Tensor, Tensor]:
        ids = torch.from_numpy(schema.merge_table(coarser)).long()
        members = F.one_hot(ids[: len(schema)], len(coarser)).T.float()
        return ids.to(device), members.to(device)

    def compute_dice(logits: Tensor, target: Tensor) -> Tensor:
        ids, members = get_tables(logits.device)
        merged = (members @ logits.softmax(1).flatten(2)).unflatten(2, get_spatial_size(logits))
        return dice((merged + 1e-12).log(), ids[target])

    return compute_dice


def align_to_target(logits: Tensor, target: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Resize logits to the target in float32, and keep every `stride`-th row and column of both.

    On a CPU, a loss over every pixel takes a quarter of a small network's step. The random offset stays on
    the device, so that it varies between replays of a CUDA graph.
    """
    if stride == 1:
        return resize(logits.float(), get_spatial_size(target)), target
    (height, width), device = get_spatial_size(target), logits.device
    rows, columns = (
        (torch.arange(0, length, stride, device=device) + torch.randint(stride, (), device=device)) % length
        for length in (height, width)
    )
    target = target[:, rows[:, None], columns]
    if get_spatial_size(logits) == (height, width):
        return logits.index_select(2, rows).index_select(3, columns).float(), target
    vertical = make_resize_matrix(logits.shape[2], height, device)[:, rows]
    horizontal = make_resize_matrix(logits.shape[3], width, device)[:, columns]
    return vertical.T @ (logits.float().contiguous() @ horizontal), target


class DistillationObjective(Objective):
    """Adds the squared error of predicting each of the teacher's hint layers from the student's."""

    def __init__(self, objective: Objective, teacher: SegmentationModel) -> None:
        super().__init__(objective.model, objective.criterion)
        self.supervised = objective
        self.hint_weight: float | Tensor = HINT_WEIGHT
        teacher = teacher.eval().to(self.model.mean.device).to(memory_format=torch.channels_last)
        self._teachers = (teacher,)  # in a tuple, so that it is neither trained nor saved
        self.projections = nn.ModuleList(
            nn.Conv2d(in_channels, out_channels, 1)
            for in_channels, out_channels in zip(
                _get_hint_widths(self.model), _get_hint_widths(teacher), strict=True
            )
        )

    def forward(self, images: Tensor, target: Tensor) -> Tensor:
        (teacher,) = self._teachers
        with torch.no_grad(), _capture_hints(teacher) as hints:
            teacher.coarse_logits(images)
        with _capture_hints(self.model) as features:
            loss = self.supervised(images, target)
        errors = [
            F.mse_loss(project(_resize_like(feature, hint)), _standardize(hint))
            for project, feature, hint in zip(self.projections, features, hints, strict=True)
        ]
        return loss + self.hint_weight * torch.stack(errors).mean()


def check_can_teach(teacher: SegmentationModel, student: SegmentationModel) -> None:
    for role, model in (("be a teacher", teacher), ("learn from a teacher", student)):
        if not model.hint_layers:
            raise HandBenchError(
                f"{model.architecture} cannot {role}, because it names no layers to compare. FingerSeg, "
                "DDRNet, PIDNet, Fast-SCNN, DABNet, FC-HarDNet and FASSD-Net do."
            )


@contextmanager
def _capture_hints(model: SegmentationModel) -> Iterator[list[Tensor]]:
    """Yield a list that receives the hint layers' outputs as the model runs."""
    outputs: list[Tensor] = []
    with ExitStack() as hooks:
        for name in model.hint_layers:
            layer = model.get_submodule(name)
            hooks.enter_context(layer.register_forward_hook(lambda _, __, output: outputs.append(output)))
        yield outputs


@torch.no_grad()
def _get_hint_widths(model: SegmentationModel) -> list[int]:
    training = model.training
    with _capture_hints(model.eval()) as outputs:
        model.coarse_logits(model.mean.new_zeros(1, 3, 64, 64))
    model.train(training)
    return [output.shape[1] for output in outputs]


def _resize_like(features: Tensor, hint: Tensor) -> Tensor:
    """Downsample in equal bins, then resize. MPS rejects the unequal bins of adaptive pooling."""
    factor = round(features.shape[2] / hint.shape[2])
    pooled = F.avg_pool2d(features, factor, ceil_mode=True) if factor > 1 else features
    return resize(pooled, get_spatial_size(hint))


def _standardize(x: Tensor) -> Tensor:
    """Give every channel of every layer the same weight in the loss."""
    return torch.native_batch_norm(x, None, None, None, None, training=True, momentum=0, eps=1e-5)[0]
