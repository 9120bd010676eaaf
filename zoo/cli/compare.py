"""`hand-bench compare`."""

import json as json_module
from pathlib import Path
from typing import Annotated, Any

import typer

from hand_bench.cli import options as common
from hand_bench.runtime.terminal import build_table, format_percent, stdout
from zoo.cli import options


@common.add_dataset_options
def compare(
    models: Annotated[
        list[str],
        typer.Argument(help="Architectures, with settings if any: fingerseg:mam=false"),
    ],
    dataset: common.DatasetOption,
    out: Annotated[Path, typer.Option(help="Holds a run directory for each. The same command resumes them.")],
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    recipe: options.RecipeName = None,
    settings: options.Settings = None,
    init_from: Annotated[
        Path | None, typer.Option(help="An earlier comparison, whose runs these start from.")
    ] = None,
    seed: options.Seed = 0,
    seeds: Annotated[
        int, typer.Option(min=1, max=100, help="Train each model this many times, counting up from --seed.")
    ] = 1,
    split: Annotated[str, typer.Option(help="The split to score.", rich_help_panel="Dataset")] = "test",
    backgrounds: options.Backgrounds = None,
    device: options.Device = None,
    workers: options.Workers = None,
    validations: options.Validations = 1,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace runs with other settings.")] = False,
    json: common.Json = False,
    plugin: options.Plugin = None,
    **dataset_options: Any,
) -> None:
    """Train and score several models or ablations under one budget."""
    from hand_bench.data.registry import DatasetOptions
    from hand_bench.runtime.distributed import get_rank
    from zoo.training import comparison

    variants = [
        comparison.Variant(name, options.parse_settings(changes.split(",") if changes else ()))
        for name, _, changes in (model.partition(":") for model in models)
    ]
    runs = comparison.compare(
        variants,
        dataset,
        out,
        score_split=split,
        settings=options.parse_settings(settings),
        init_from=init_from,
        options=DatasetOptions(**dataset_options),
        steps=steps,
        minutes=minutes,
        recipe=recipe,
        seeds=range(seed, seed + seeds),
        backgrounds=backgrounds,
        device=device,
        workers=workers,
        validations=validations,
        overwrite=overwrite,
    )
    if get_rank() != 0:
        return
    summaries = [{"model": name} | comparison.summarize_runs(scored) for name, scored in runs.items()]
    if json:
        print(json_module.dumps(summaries, indent=2))
        return
    first = runs[variants[0].name][0].result
    title = f"{first.dataset} {first.split}: {first.samples:,} samples{', partial' * first.partial}"
    if seeds > 1:
        title += f"; mean ± standard deviation over {seeds} seeds"
    stdout.print(f"{title}\n")
    stdout.print(_build_summary_table(summaries))


def _build_summary_table(summaries: list[dict[str, Any]]) -> Any:
    def format_score(mean: float | None, deviation: float | None) -> str:
        return format_percent(mean) + ("" if deviation is None else f" ± {format_percent(deviation)}")

    scores = {"miou": "mIoU", "hand_miou": "hand", "mean_accuracy": "acc."}
    if len(summaries[0]["runs"]) > 1:
        del scores["mean_accuracy"]  # the deviations need its width; it is still in the JSON
    rows = [
        (
            summary["model"],
            *(format_score(summary[name], summary[f"{name}_std"]) for name in scores),
            "-" if summary["params"] is None else f"{summary['params'] / 1e6:.2f}",
            "-" if summary["gflops"] is None else f"{summary['gflops']:.2f}",
            f"{summary['samples']:,}",
            f"{summary['minutes']:.1f}",
        )
        for summary in summaries
    ]
    headers = ["model", *scores.values(), "M params", "GFLOPs", "samples", "min"]
    result = build_table(headers, rows, numbers=range(1, len(headers)))
    for column in result.columns[1:]:
        column.no_wrap = True
    return result
