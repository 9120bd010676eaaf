"""Starting a model from another's weights, across schemas and related architectures."""

import numpy as np
import torch
from torch import Tensor

from hand_bench.errors import HandBenchError, format_truncated_list
from hand_bench.runtime.distributed import log_on_rank_zero
from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.models.layers.residual import Residual
from zoo.training.recipes import Recipe
from zoo.training.trainer import BATCH_NORMS


def initialize_from_parent(
    model: SegmentationModel, parent: SegmentationModel, recipe: Recipe, name: object
) -> None:
    """Start a run's model from `parent`, which messages call `name`."""
    model.trained_frames |= parent.trained_frames
    fraction = copy_matching_weights(model, parent)
    if fraction < 1:
        log_on_rank_zero(f"{min(fraction, 0.999):.1%} of the weights start from {name}; the rest are new.")
    untrained = [
        layer_name
        for layer_name, layer in model.named_modules()
        if isinstance(layer, BATCH_NORMS) and layer.running_mean is not None and not layer.running_mean.any()
    ]
    if recipe.frozen_norm == 1 and untrained:
        raise HandBenchError(
            f"frozen_norm=1 keeps the batch-norm statistics of {name}, which has none for "
            f"{format_truncated_list(untrained, 2)}. Set frozen_norm below 1."
        )


def copy_matching_weights(model: SegmentationModel, source: SegmentationModel) -> float:
    """Copy each tensor that fits by name and shape, and return the fraction of values that were copied.

    A classifier's rows follow their classes, whatever their ids. A residual block that the source lacks
    starts as its shortcut alone, so that it does not scramble what the copied layers compute.
    """
    state, source_state, copied = model.state_dict(), source.state_dict(), 0
    class_axes = {} if model.schema.names == source.schema.names else model.class_axes()
    mapping = _compute_class_mapping(model.schema, source.schema)
    for name in state.keys() & source_state.keys():
        tensor, other = state[name], source_state[name]
        known = torch.ones(tensor.shape, dtype=torch.bool)
        for axis in class_axes.get(name, ()):
            if other.ndim == tensor.ndim and other.shape[axis] == len(source.schema):
                other = (other.movedim(axis, -1).float() @ mapping.T).movedim(-1, axis)
                known.movedim(axis, -1)[..., ~mapping.any(1)] = False
        if other.shape == tensor.shape:
            tensor.copy_(torch.where(known, other, tensor))
            copied += int(known.sum())
    fraction = copied / sum(tensor.numel() for tensor in state.values())
    if fraction < 0.01:
        raise HandBenchError(
            f"The weights of {source.architecture} do not fit {model.architecture}. Start from a run of the "
            "same architecture or a close relative; an exported file cannot be trained."
        )
    known_modules = dict(source.named_modules())
    for name, block in model.named_modules():
        if isinstance(block, Residual) and name not in known_modules:
            *_, last_norm = block.body.modules()
            last_norm.get_parameter("weight").data.zero_()
    return fraction


def _compute_class_mapping(schema: Schema, source: Schema) -> Tensor:
    """The matrix that maps the source's classifier to the new classes.

    A new class starts from the mean of the old classes that it contains, else from the old class that
    contains it, else from the one with the same name.
    """
    if source.merges_to(schema):
        related = source.merge_table(schema)[: len(source)] == np.arange(len(schema))[:, None]
    elif schema.merges_to(source):
        related = schema.merge_table(source)[: len(schema), None] == np.arange(len(source))
    else:
        related = np.array(schema.names)[:, None] == np.array(source.names)
    return torch.tensor(related / related.sum(1, keepdims=True).clip(1), dtype=torch.float32)
