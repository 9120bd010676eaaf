"""Accepting any model. torch is imported only for a torch module."""

import sys

from hand_bench.errors import HandBenchError
from hand_bench.inference.model_interface import Model, Normalisation
from hand_bench.schemas import SchemaLike, get_schema


def is_model(value: object) -> bool:
    """Whether `as_model` accepts `value`."""
    return isinstance(value, Model) or (
        "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)
    )


def as_model(
    module: object, schema: SchemaLike | None = None, normalisation: Normalisation | None = None
) -> Model:
    """A `Model` unchanged, or any other torch module with its classes and input declared.

    Args:
        module: A model, or a module from images to logits. `torch.compile` and `DataParallel` are unwrapped.
        schema: The classes of the module's logits. A model has its own.
        normalisation: "imagenet", "none" for RGB in [0, 1], or a pair of three means and three deviations.
    """
    if not is_model(module):
        raise HandBenchError(
            f"{module!r} is not a model. Pass zoo.get(name, pretrained=True), or a torch module."
        )
    if not isinstance(module, Model):
        from hand_bench.backends import torch_model, wrappers

        module = torch_model.unwrap_module(module)  # type: ignore[arg-type]
        if not isinstance(module, Model):
            if schema is None or normalisation is None:
                raise HandBenchError(
                    f"{type(module).__name__} is not from the zoo, so declare its classes and its input: for "
                    "example model_schema='finger', normalisation='imagenet' (or 'none' for RGB in [0, 1], "
                    "or a pair of mean and deviation)."
                )
            return wrappers.ExternalModel(module, get_schema(schema), normalisation)
    if normalisation not in (None, "none") or get_schema(schema or module.schema) != module.schema:
        raise HandBenchError(
            f"This model normalises its own input, and its schema is {module.schema.name!r}."
        )
    return module
