"""`hand-bench report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hand_bench.cli import options as common
from hand_bench.errors import HandBenchError
from hand_bench.io.files import lock_output_file
from zoo.cli import options
from zoo.cli.evaluate import Corrupt

_FIGURE_SUFFIXES = (".pdf", ".svg", ".png")


class Format(StrEnum):
    table = "table"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"


@common.add_dataset_options
def report(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="RESULT_OR_MODEL...",
            help="Result files, names of weight sets, or other models. The first is the baseline.",
        ),
    ],
    dataset: Annotated[
        str | None,
        typer.Option(
            help="What to score models on. By default that of the result files, or else synth-finger.",
            rich_help_panel="Dataset",
        ),
    ] = None,
    refine: Annotated[bool, typer.Option("--refine", help="Score models with their second pass.")] = False,
    corrupt: Corrupt = None,
    plugin: options.Plugin = None,
    name: Annotated[
        list[str] | None, typer.Option(help="A row's name. Give it once for each row, in order.")
    ] = None,
    columns: Annotated[
        str, typer.Option(help="The columns to show, such as miou,mean_accuracy,hand_miou,boundary_iou.")
    ] = "",
    per_class: Annotated[bool, typer.Option("--per-class", help="Add the IoU of each class.")] = False,
    format: Annotated[
        Format, typer.Option(case_sensitive=False, help="How to print the table.")
    ] = Format.table,
    figure: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw score against cost in this .pdf, .svg or .png file."),
    ] = None,
    overwrite: common.Overwrite = False,
    **dataset_options: Any,
) -> None:
    """Compare results and models in one table."""
    from hand_bench.io.markdown import escape_text
    from leaderboard.report import formats
    from leaderboard.report.columns import make_caption, make_cells, make_records, parse_columns
    from leaderboard.report.comparison import compare_results
    from leaderboard.report.sources import collect_results

    selected = parse_columns(columns)
    if figure and figure.suffix.lower() not in _FIGURE_SUFFIXES:
        raise HandBenchError(f"{figure} must end in one of {', '.join(_FIGURE_SUFFIXES)}.")
    with lock_output_file(figure, overwrite, [*sources, dataset_options.get("root")]):
        results = collect_results(sources, dataset, refine=refine, corrupt=corrupt, **dataset_options)
        if name and len(name) != len(results):
            raise HandBenchError(f"There are {len(results)} rows, so give --name {len(results)} times.")
        if name:
            results = [result._replace(name=given) for result, given in zip(results, name, strict=True)]
        rows = compare_results(results)
        if figure:
            from leaderboard.report.figure import save_figure

            save_figure(rows, figure)
    cells, caption = make_cells(rows, selected, per_class), make_caption(rows, selected)
    if format == Format.csv:
        print(formats.format_csv(make_records(rows, selected, per_class)), end="")
    elif format == Format.markdown:
        print(formats.format_markdown(cells), escape_text(caption), sep="\n\n")
    else:
        print(
            (formats.format_latex if format == Format.latex else formats.format_text)(cells, caption), end=""
        )
