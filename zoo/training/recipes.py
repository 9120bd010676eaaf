"""How to train, as plain data: each paper's recipe, and our own."""

from dataclasses import fields, replace
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationError
from pydantic.dataclasses import dataclass

from hand_bench.errors import HandBenchError, format_validation_error, make_unknown_name_error

Fraction = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=32, le=4096)]
Factor = Annotated[float, Field(ge=0.1, le=10)]
Amount = Annotated[float, Field(ge=0)]


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Recipe:
    """docs/training.md describes each field."""

    steps: Annotated[int, Field(ge=1)]
    batch_size: Annotated[int, Field(ge=1, le=4096)]
    zoom_batch_size: Annotated[int, Field(ge=0, le=4096)] = 0
    zoom: Side = 128
    resolution: Side | None = None
    stretch: Side | None = None
    crop: Side | None = None
    min_scale: Factor = 1
    max_scale: Factor = 1
    rotation: Annotated[float, Field(ge=0, le=180)] = 0
    flip: bool = False
    brightness: Fraction = 0
    channel_shift: Fraction = 0
    contrast: Fraction = 0
    strong_augmentation: bool = False
    reuse: Annotated[int, Field(ge=1, le=64)] = 1
    pool_steps: Annotated[int, Field(ge=1)] = 24
    render_version: Literal[1, 2, 3] = 2
    hold_out: Annotated[float, Field(ge=0, le=0.5)] = 0.1

    loss: Literal["cross-entropy", "bootstrapped", "focal", "balanced-focal"]
    alpha: Annotated[float, Field(gt=0)] = 3
    gamma: Amount = 2
    dice: Amount = 0
    dice_on_fingers: bool = False
    loss_stride: Annotated[int, Field(ge=1, le=8)] = 1

    optimiser: Literal["muon", "muon-narrow", "sgd", "adam", "adamw"]
    learning_rate: Annotated[float, Field(gt=0, le=10)]
    backbone_rate: Annotated[float, Field(gt=0, le=1)] = 1
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1
    clip_norm: Annotated[float, Field(gt=0)] | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: Amount = 0
    schedule: Literal["constant", "poly", "trapezoid"]
    imagenet: bool = True
    mask_stage: Annotated[float, Field(ge=0, lt=1)] = 0
    joint_head: bool = False
    frozen_norm: Fraction = 0
    keep_best: bool = True
    precision: Literal["auto", "bfloat16", "tf32", "float32"] = "auto"
    channels_last: bool | None = None
    cuda_graph: bool = False

    def learning_rate_at(self, progress: float) -> float:
        """`progress` runs from 0 to 1 over a stage."""
        multiplier = {
            "constant": 1.0,
            "poly": (1 - progress) ** 0.9,
            "trapezoid": min(0.1 + progress / 0.03, 1, (1 - progress) / 0.7),
        }[self.schedule]
        return self.learning_rate * multiplier


FIELDS = tuple(field.name for field in fields(Recipe))
EQUAL_BUDGET_FREE_FIELDS = ("steps", "hold_out", "imagenet", "precision", "channels_last", "cuda_graph")
"""The fields in which a run of the equal-budget track may differ from the `default` recipe."""

_DEFAULT = Recipe(
    steps=2000,
    batch_size=8,
    zoom_batch_size=24,
    resolution=256,
    min_scale=0.75,
    max_scale=1.33,
    rotation=15,
    flip=True,
    brightness=0.5,
    channel_shift=0.5,
    contrast=0.5,
    strong_augmentation=True,
    reuse=2,
    loss="cross-entropy",
    dice=1,
    loss_stride=2,
    optimiser="muon-narrow",
    learning_rate=3e-3,
    weight_decay=0.05,
    schedule="trapezoid",
    frozen_norm=0.2,
)

_DINOV2 = replace(
    _DEFAULT,
    steps=5000,
    batch_size=3,
    zoom_batch_size=12,
    zoom=176,
    loss_stride=4,
    dice_on_fingers=True,
    optimiser="muon",
    learning_rate=2e-3,
    backbone_rate=0.15,
    layer_decay=0.88,
    clip_norm=1,
    frozen_norm=0,
)

_FASTHAND = replace(
    _DEFAULT,
    steps=5000,
    batch_size=12,
    zoom_batch_size=32,
    zoom=160,
    resolution=288,
    render_version=3,
    optimiser="muon",
    learning_rate=2e-3,
    backbone_rate=0.35,
    clip_norm=5,
    momentum=0.95,
    weight_decay=0.02,
    frozen_norm=0,
)
_GPU: dict[str, Any] = {"steps": 20_000, "reuse": 4, "pool_steps": 240, "cuda_graph": True}
_FASTHAND_GPU = replace(
    replace(_FASTHAND, **_GPU), batch_size=96, zoom_batch_size=256, reuse=16, pool_steps=6000
)

# "Ours" marks a value that the paper does not give.
_FINGERSEG_RHD = Recipe(
    steps=60_000,
    batch_size=32,
    stretch=640,
    resolution=640,  # ours: RHD is scored at the size that it was enlarged to
    crop=480,
    min_scale=0.5,  # ours
    max_scale=2,  # ours
    flip=True,
    hold_out=0,
    loss="bootstrapped",
    optimiser="sgd",
    learning_rate=0.02,  # ours, like the next three: from the same authors' FASSD-Net
    momentum=0.9,
    weight_decay=5e-4,
    schedule="poly",
    imagenet=False,
)

RECIPES = {
    "default": _DEFAULT,
    "fine-tune": replace(_DEFAULT, steps=300, optimiser="muon", learning_rate=5e-4),
    "gpu": replace(_DEFAULT, batch_size=64, zoom_batch_size=192, **_GPU),
    "distil": replace(_DEFAULT, steps=10_000, batch_size=4, reuse=4, learning_rate=8e-3, weight_decay=0.02),
    "dinov2": _DINOV2,
    "dinov2-fine-tune": replace(_DINOV2, steps=300, learning_rate=5e-4),
    "dinov2-gpu": replace(_DINOV2, batch_size=32, zoom_batch_size=128, **_GPU),
    "fasthand": _FASTHAND,
    "fasthand-fine-tune": replace(
        _FASTHAND, steps=300, batch_size=4, zoom_batch_size=16, learning_rate=2e-4, frozen_norm=1
    ),
    "fasthand-gpu": _FASTHAND_GPU,
    "joint-head": replace(_FASTHAND_GPU, joint_head=True, resolution=320, zoom=192, reuse=6, steps=4000),
    "fingerseg-rhd": _FINGERSEG_RHD,
    "fingerseg-ipn": replace(_FINGERSEG_RHD, steps=35_000, resolution=None),
    "msdb-fcn": Recipe(
        steps=150_000,  # ours: about 29 epochs
        batch_size=8,  # ours
        resolution=320,
        brightness=1 / 3,
        channel_shift=1 / 5,
        contrast=1 / 7,
        hold_out=0,
        loss="balanced-focal",
        alpha=3,
        gamma=2,  # ours
        optimiser="adam",
        learning_rate=1e-3,
        schedule="constant",  # ours
        mask_stage=1 / 3,  # ours: the paper gives the two stages, but not their lengths
    ),
}


def select_default_recipe(architecture: str, fine_tuning: bool, has_teacher: bool = False) -> str:
    """Name the recipe of a run that gives none. The CNNs' rate would erase DINOv2's pretraining."""
    if family := {"dinov2-s": "dinov2", "fasthand": "fasthand"}.get(architecture):
        return family + "-fine-tune" * fine_tuning
    if fine_tuning:
        return "fine-tune"
    return "distil" if has_teacher else "default"


def get_recipe(recipe: str | Recipe, **changes: Any) -> Recipe:
    """A recipe, checked, with some of its fields changed.

    Args:
        recipe: A name in `RECIPES`, or a recipe.
        **changes: New values for its fields.

    Example:
        zoo.train("fingerseg", "synth-finger", "runs/long", recipe=get_recipe("default", steps=20_000))
    """
    if isinstance(recipe, str):
        if recipe not in RECIPES:
            raise make_unknown_name_error("recipe", recipe, RECIPES)
        recipe = RECIPES[recipe]
    try:
        recipe = replace(recipe, **changes)
    except ValidationError as error:
        raise HandBenchError(f"Invalid recipe: {format_validation_error(error)}.") from error
    if recipe.min_scale > recipe.max_scale:
        raise HandBenchError(f"min_scale ({recipe.min_scale}) is above max_scale ({recipe.max_scale}).")
    return recipe
