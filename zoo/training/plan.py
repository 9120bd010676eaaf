"""A run's validated arguments, and the command line that repeats it."""

import dataclasses
import math
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hand_bench.errors import HandBenchError, make_unknown_name_error
from zoo.record import Record
from zoo.registry import complete_options, resolve_architecture_name
from zoo.training.recipes import FIELDS, Recipe, get_recipe, select_default_recipe

_EARLIER_DEFAULTS = {"render_version": 1, "optimiser": "muon", "strong_augmentation": False}
_EARLIER_DEFAULTS |= {"pool_steps": 24, "cuda_graph": False}
_PATH_OPTIONS = ("root", "labels", "backgrounds", "init", "teacher", "backbone_file", "out")


@dataclass(frozen=True)
class Plan:
    """With the data and the first weights, this decides the outcome of a run."""

    architecture: str
    options: dict[str, Any]
    recipe: Recipe
    minutes: float | None
    """The budget. Without it, the budget is the recipe's steps."""
    seed: int


@dataclass(frozen=True)
class RunOptions:
    """What may change when a run resumes."""

    device: torch.device
    workers: int | None
    validations: int
    checkpoint_seconds: float


def make_plan(
    architecture: str,
    recipe: str | Recipe | None,
    settings: Mapping[str, Any],
    *,
    steps: int | None,
    minutes: float | None,
    seed: int,
    parent: Record | None,
    has_teacher: bool = False,
) -> tuple[Plan, str | None]:
    """Return the plan and its recipe's name. `settings` holds recipe fields and architecture options."""
    architecture = resolve_architecture_name(architecture)
    choices = complete_options(architecture, {})
    for key in settings:
        if key not in choices and key not in FIELDS:
            raise make_unknown_name_error("setting", key, [*choices, *FIELDS])
    if steps is not None and minutes is not None:
        raise HandBenchError("Give a budget in steps or in minutes, not both.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise HandBenchError(f"The budget must be above 0 minutes, not {minutes}.")
    if not 0 <= seed < 2**20:
        raise HandBenchError(f"The seed must be from 0 to {2**20 - 1:,}, not {seed}.")
    changes = {key: value for key, value in settings.items() if key in FIELDS}
    if steps is not None:
        changes["steps"] = steps
    if recipe is None:
        recipe = select_default_recipe(architecture, parent is not None, has_teacher)
        for key in ("resolution", "zoom"):  # weights are accurate only near their training scale
            if side := getattr(parent, key, None):
                changes.setdefault(key, side)
    options = complete_options(architecture, {key: settings[key] for key in choices if key in settings})
    plan = Plan(architecture, options, get_recipe(recipe, **changes), minutes, seed)
    if plan.recipe.frozen_norm == 1 and parent is None:
        raise HandBenchError(
            "frozen_norm=1 keeps the batch-norm statistics of the --init model, and this run has none. "
            "Give --init, or set frozen_norm below 1."
        )
    return plan, recipe if isinstance(recipe, str) else None


def restore_stored_fields(plan: Plan, stored_recipe: Mapping[str, Any], settings: Mapping[str, Any]) -> Plan:
    """Keep a stored run's `hold_out`, and the defaults of its release, except where `settings` differ."""
    restored = {
        key: value
        for key, value in stored_recipe.items()
        if key not in settings and (key == "hold_out" or (key, value) in _EARLIER_DEFAULTS.items())
    }
    return dataclasses.replace(plan, recipe=get_recipe(plan.recipe, **restored))


def format_command(plan: Plan, **options: Any) -> str:
    """Return a plan's `hand-bench train` command, with the `options` that are not None, False or 0."""
    words = ["hand-bench", "train", plan.architecture]
    for name, value in options.items():
        if name in _PATH_OPTIONS and value:  # a record may be published, so it omits absolute paths
            value = f"./{Path(value).name}" if Path(value).expanduser().is_absolute() else os.fspath(value)
        if value:
            words += [f"--{name.replace('_', '-')}", *[str(value)] * (value is not True)]
    defaults = vars(get_recipe(options["recipe"])) if options["recipe"] else {}
    defaults = defaults | complete_options(plan.architecture, {})
    defaults["steps"] = options["steps"] or defaults.get("steps")
    for name, value in (plan.options | vars(plan.recipe)).items():
        if (name, value) not in defaults.items():
            words += ["--set", f"{name}={str(value).lower()}"]
    return shlex.join(words)
