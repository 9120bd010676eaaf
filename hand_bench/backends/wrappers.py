"""Adapting a torch module from outside the zoo: its input, its output and its schema."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from hand_bench.backends.torch_model import TorchModel, hash_state_dict
from hand_bench.errors import HandBenchError, make_unknown_name_error
from hand_bench.inference.model_interface import Normalisation, Provenance
from hand_bench.schemas import Schema

NORMALISATIONS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "none": ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
}

_MIN_PROBABILITY = 1e-30  # keeps the logit of a class with no parts finite


class ExternalModel(TorchModel):
    """A module from outside the zoo, with the schema and normalisation that its user declared."""

    def __init__(self, module: nn.Module, schema: Schema, normalisation: Normalisation) -> None:
        super().__init__()
        self.module, self.schema, self.training = module, schema, False
        self._mean_and_std = get_mean_and_std(normalisation)

    def coarse_logits(self, images: Tensor) -> Tensor:
        mean, std = self._mean_and_std.to(images)
        return extract_logits(self.module(((images - mean) / std).contiguous()))

    def provenance(self) -> Provenance:
        return Provenance(type(self.module).__name__, hash_state_dict(self.module.state_dict()))

    def counted_network(self) -> nn.Module:
        return self.module


def get_mean_and_std(normalisation: Normalisation) -> Tensor:
    """The means and deviations of a normalisation, as a 2 x 3 x 1 x 1 tensor."""
    if isinstance(normalisation, str):
        if normalisation not in NORMALISATIONS:
            raise make_unknown_name_error("normalisation", normalisation, NORMALISATIONS)
        normalisation = NORMALISATIONS[normalisation]
    if [np.shape(part) for part in normalisation] != [(3,), (3,)] or min(normalisation[1]) <= 0:
        raise HandBenchError("A normalisation is three means and three deviations, for RGB in [0, 1].")
    return torch.tensor(np.array(normalisation), device="cpu").view(2, 3, 1, 1)


def extract_logits(output: object) -> Tensor:
    """The logits in what a module returned: a tensor, or torchvision's or transformers' mapping."""
    if isinstance(output, Mapping):
        output = output.get("out", output.get("logits", output))
    if not isinstance(output, Tensor):
        raise HandBenchError(
            f"The model returned a {type(output).__name__}. Wrap it to return its N x C x H x W logits."
        )
    return output


def check_logits(logits: Tensor, count: int, schema: Schema) -> None:
    """Raise unless these are the logits of `count` images in a schema."""
    if logits.ndim != 4 or logits.shape[:2] != (count, len(schema)):
        raise HandBenchError(
            f"The model returned shape {tuple(logits.shape)}, but schema {schema.name!r} needs "
            f"logits of {count} x {len(schema)} x H x W."
        )


def merge_logits(logits: Tensor, source: Schema, target: Schema) -> Tensor:
    """Logits in a coarser schema, where the probability of each class is the sum of its parts'.

    Merging the argmax instead would lose a finger whose probability is spread over its three segments.
    """
    table = source.merge_table(target)[: len(source)].tolist()
    membership = [[float(merged == row) for merged in table] for row in range(len(target))]
    parts = logits.float().softmax(1).permute(0, 2, 3, 1)
    summed = parts @ parts.new_tensor(membership).T
    return summed.clamp(min=_MIN_PROBABILITY).log().permute(0, 3, 1, 2)
