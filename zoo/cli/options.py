"""Options that several of the zoo's commands share."""

import ast
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from hand_bench.errors import HandBenchError
from zoo.plugins import load_plugin


def _load_plugins(sources: list[str] | None) -> list[str] | None:
    for source in sources or ():
        load_plugin(source)
    return sources


Plugin = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin",
        metavar="FILE_OR_MODULE",
        callback=_load_plugins,
        help="Python code that registers your own models. It can be given more than once.",
    ),
]
"""The plugins are imported while the options are read, so a command need only declare this one."""
TrainedModel = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A name with weights, a run directory, hf://user/repo or an export."
    ),
]
Device = Annotated[
    str | None, typer.Option(help="Such as cpu or cuda:1. By default cuda, if it is available.")
]
Size = Annotated[
    str | None,
    typer.Option(
        metavar="HxW", help="The size that the network sees. By default the weights' record decides."
    ),
]
Steps = Annotated[int | None, typer.Option(help="The budget in steps. By default the recipe's.")]
Minutes = Annotated[float | None, typer.Option(help="The budget in minutes of training.")]
RecipeName = Annotated[
    str | None,
    typer.Option("--recipe", help="Such as default, fine-tune, gpu, dinov2, fingerseg-rhd or msdb-fcn."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="NAME=VALUE", help="Change a field of the recipe or an option of the model."
    ),
]
Seed = Annotated[int, typer.Option(help="Decides the first weights and the order of the data.")]
Backgrounds = Annotated[Path | None, typer.Option(help="Images to put behind rendered people.")]
Workers = Annotated[int | None, typer.Option(min=0, help="Processes that prepare batches.")]
Validations = Annotated[int, typer.Option(min=0, help="How many times to validate over a run.")]

_LITERALS = {"true": True, "false": False, "none": None, "null": None}


def parse_settings(texts: Iterable[str] | None) -> dict[str, Any]:
    """The values of `--set`, such as `{"adu": False}` for `["adu=false"]`."""
    settings: dict[str, Any] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise HandBenchError(f"{text!r} is not a setting. Write NAME=VALUE, such as learning_rate=0.01.")
        try:
            settings[name.replace("-", "_")] = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            settings[name.replace("-", "_")] = _LITERALS.get(value.lower(), value)
    return settings
