"""Options that several commands share."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from hand_bench.errors import HandBenchError

_PANEL = "Dataset"

DatasetArgument = Annotated[str, typer.Argument(metavar="DATASET", help="A name from `hand-bench datasets`.")]
DatasetOption = Annotated[
    str, typer.Option("--dataset", help="A name from `hand-bench datasets`.", rich_help_panel=_PANEL)
]
Root = Annotated[
    str | None,
    typer.Option(help="Its directory or zip, if it has not been prepared.", rich_help_panel=_PANEL),
]
Split = Annotated[str, typer.Option(help="Which split.", rich_help_panel=_PANEL)]
SchemaOption = Annotated[
    str | None,
    typer.Option(
        "--schema", help="The ground truth's schema: a name or a JSON file.", rich_help_panel=_PANEL
    ),
]
Partial = Annotated[
    bool, typer.Option("--partial", help="Accept a copy that lacks samples.", rich_help_panel=_PANEL)
]
Labels = Annotated[
    Path | None,
    typer.Option(help="A JSON file from annotation labels to class names.", rich_help_panel=_PANEL),
]
Masks = Annotated[
    str | None,
    typer.Option(help="How its masks store their classes: ids, colours or binary.", rich_help_panel=_PANEL),
]
DefaultSplit = Annotated[
    bool,
    typer.Option(
        "--default-split", help="Use the default split despite unread data files.", rich_help_panel=_PANEL
    ),
]
AllowModelLabelled = Annotated[
    bool,
    typer.Option(
        "--allow-model-labelled",
        help="Accept ground truth that a model drew and nobody checked.",
        rich_help_panel=_PANEL,
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are already there.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
ResultOut = Annotated[Path | None, typer.Option("--out", help="Write the result file here.")]


def add_dataset_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `hand_bench.load`, which it receives in its `**dataset_options`."""

    def template(
        *,
        root: Root = None,
        schema: SchemaOption = None,
        partial: Partial = False,
        labels: Labels = None,
        masks: Masks = None,
        default_split: DefaultSplit = False,
    ) -> None: ...

    *parameters, _ = inspect.signature(command).parameters.values()
    parameters += inspect.signature(template).parameters.values()
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def parse_size(text: str) -> tuple[int, int]:
    """`480x640` as (height, width); one number is a square."""
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*(?:[x\u00d7,* ]\s*([0-9]{1,6})\s*)?", text.lower())
    if match is None:
        raise HandBenchError(f"{text!r} is not a size. Write height x width, such as 480x640.")
    return int(match[1]), int(match[2] or match[1])
