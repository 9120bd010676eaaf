"""The short way to the mask of one image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hand_bench.errors import HandBenchError
from hand_bench.inference.model_interface import Normalisation
from hand_bench.io.files import StrPath
from hand_bench.io.images import ImageLike
from hand_bench.schemas import SchemaLike
from zoo.prediction.parser import HandParser

if TYPE_CHECKING:
    import torch

    from hand_bench.inference.model_interface import Model


def predict(
    model: "StrPath | Model | torch.nn.Module",
    image: ImageLike,
    *,
    size: Sequence[int] | None = None,
    refine: bool | None = None,
    mirrored: bool = False,
    model_schema: SchemaLike | None = None,
    normalisation: Normalisation | None = None,
) -> np.ndarray:
    """The H x W uint8 class ids of an image, upright and at its own size.

    Args:
        model: A model, which runs where it is, or anything else that `HandParser` takes.
        image: A path, a PIL image or an RGB array.
        size: The (height, width) that the first pass sees. By default the weights' record decides.
        refine: Whether to make a second pass over each hand. By default, if the weights trained on crops.
        mirrored: The image is a selfie view, in which a right hand looks like a left one.
        model_schema: For a module from outside the zoo, the classes of its logits.
        normalisation: For such a module, "imagenet", "none" for RGB in [0, 1], or means and deviations.

    Example:
        mask = zoo.predict(zoo.get("fingerseg", pretrained=True), "photo.jpg")
    """
    if isinstance(image, list | tuple):
        raise HandBenchError("zoo.predict takes one image. For a list, use zoo.HandParser(model)(images).")
    parser = HandParser(
        model,
        size=size,
        refine=refine,
        mirrored=mirrored,
        model_schema=model_schema,
        normalisation=normalisation,
    )
    return parser(image).mask
