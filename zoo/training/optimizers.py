"""A recipe's optimizers."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from zoo.models.base import Objective
from zoo.training.recipes import Recipe

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def make_optimizers(
    objective: Objective, recipe: Recipe, multipliers: Mapping[nn.Parameter, float] | None = None
) -> list[Optimizer]:
    """A parameter group's `share` multiplies the learning rate, and is below 1 in pretrained layers."""
    multipliers = multipliers or {
        parameter: recipe.backbone_rate * recipe.layer_decay**depth
        for depth, layer in enumerate(reversed(objective.model.pretrained_layers()))
        for parameter in layer.parameters()
    }

    def make_groups(parameters: list[nn.Parameter], **settings: Any) -> list[dict[str, Any]]:
        grouped = _group_by(parameters, lambda parameter: multipliers.get(parameter, 1.0))
        return [{"params": group, "share": key, **settings} for key, group in grouped.items()]

    parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    rate, momentum, decay = recipe.learning_rate, recipe.momentum, recipe.weight_decay
    # In a CUDA graph the learning rate is a tensor, which the fused kernels accept.
    common: dict[str, Any] = {"weight_decay": decay, "fused": recipe.cuda_graph or None}
    if recipe.optimiser == "sgd":
        return [torch.optim.SGD(make_groups(parameters), rate, momentum, **common)]
    if recipe.optimiser == "adam":
        return [torch.optim.Adam(make_groups(parameters), rate, (momentum, 0.999), **common)]
    side = 8 if recipe.optimiser == "muon-narrow" else 32
    matrices = make_groups([weight for weight in parameters if _is_matrix(weight, side)])
    others = make_groups([weight for weight in parameters if not _is_matrix(weight, side)], weight_decay=0)
    if recipe.optimiser == "adamw":
        return [torch.optim.AdamW(matrices + others, rate, (momentum, 0.99), weight_decay=decay, fused=True)]
    optimizers: list[Optimizer] = []
    if matrices:
        optimizers.append(Muon(matrices, {"lr": rate, "momentum": momentum, "weight_decay": decay}))
    if others:
        optimizers.append(torch.optim.AdamW(others, rate, (momentum, 0.99), fused=True))
    return optimizers


def _is_matrix(parameter: Tensor, min_side: int) -> bool:
    """A side of 32 leaves out depthwise kernels and the first convolution, but also most of HarDNet."""
    return parameter.ndim > 1 and min(len(parameter), math.prod(parameter.shape[1:])) >= min_side


class Muon(Optimizer):
    """Nesterov momentum, orthogonalised and scaled to the size of an AdamW update (Jordan et al., 2024).

    torch's Muon takes no convolution weights. It and timm's orthogonalise one matrix at a time, which
    leaves a GPU idle, and always in bfloat16, which many CPUs only emulate. This one follows autocast.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = [
            (group, weights)
            for group in self.param_groups
            if (weights := [weight for weight in group["params"] if weight.grad is not None])
        ]
        updates = [
            update
            for group, weights in groups
            for update in self._update_momentum(weights, group["momentum"])
        ]
        # The order of a matrix's columns does not matter. In the order of memory, nothing is copied.
        matrices = orthogonalize([(x if x.is_contiguous() else x.movedim(1, -1)).flatten(1) for x in updates])
        steps = map(_reshape_like, matrices, updates)
        for group, weights in groups:
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            # An AdamW update has a root mean square of about 0.2.
            own = [next(steps) for _ in weights]
            torch._foreach_mul_(own, -0.2 * group["lr"])  # `alpha` takes no tensor
            torch._foreach_add_(weights, own)

    def _update_momentum(self, weights: list[Tensor], momentum: float) -> Sequence[Tensor]:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        velocities = [self.state[weight]["momentum"] for weight in weights]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        torch._foreach_lerp_(velocities, gradients, 1 - momentum)
        return torch._foreach_lerp(gradients, velocities, momentum)


def _reshape_like(matrix: Tensor, update: Tensor) -> Tensor:
    if update.is_contiguous():
        return matrix.view(update.shape)
    return matrix.view(update.movedim(1, -1).shape).movedim(-1, 1)


def orthogonalize(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Equalize each matrix's singular values by four Newton-Schulz steps, to a mean square near 1.

    Matrices of one shape are multiplied as one stack. The steps work on Gram matrices, so all the stacks
    with the same shorter side go through them together.
    """
    indices = _group_by(range(len(matrices)), lambda index: matrices[index].shape)
    results: dict[int, Tensor] = {}
    for shapes in _group_by(indices, min).values():
        stacks = [torch.stack([matrices[index] for index in indices[shape]]) for shape in shapes]
        for stack in stacks:
            stack /= _compute_norms(stack)
        grams = _compute_grams(stacks)
        bounds = _compute_norms(grams)  # on the largest eigenvalues
        stacks = _apply_transforms(_iterate_twice(grams / bounds) / bounds.sqrt(), stacks)
        # Four steps on one Gram matrix would amplify its bfloat16 rounding past the size of the update.
        stacks = _apply_transforms(_iterate_twice(_compute_grams(stacks)), stacks)
        for shape, stack in zip(shapes, stacks, strict=True):
            scaled = stack.to(matrices[0].dtype).mul_(math.sqrt(max(shape)))
            results.update(zip(indices[shape], scaled, strict=True))
    return [results[index] for index in range(len(matrices))]


def _compute_grams(stacks: Sequence[Tensor]) -> Tensor:
    return torch.cat([x @ x.mT if x.shape[1] <= x.shape[2] else x.mT @ x for x in stacks])


def _apply_transforms(transforms: Tensor, stacks: Sequence[Tensor]) -> list[Tensor]:
    """Each matrix times its transform, on its shorter side."""
    split = zip(transforms.split([len(stack) for stack in stacks]), stacks, strict=True)
    return [transform @ x if x.shape[1] <= x.shape[2] else x @ transform.mT for transform, x in split]


def _iterate_twice(grams: Tensor) -> Tensor:
    """The transforms that take matrices with these Gram matrices through two Newton-Schulz steps."""
    first = _iterate_once(grams)
    return _iterate_once(first @ grams @ first) @ first


def _iterate_once(grams: Tensor) -> Tensor:
    constant, linear, quadratic = _NEWTON_SCHULZ
    transforms = torch.baddbmm(grams, grams, grams, beta=linear, alpha=quadratic)
    transforms.diagonal(dim1=1, dim2=2).add_(constant)
    return transforms


def _compute_norms(stack: Tensor) -> Tensor:
    return torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True) + 1e-20


def _group_by[T](items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
