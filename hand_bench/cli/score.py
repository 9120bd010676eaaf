"""`hand-bench score`, and the output of any command's result."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hand_bench.cli import options
from hand_bench.io.files import lock_output_file

if TYPE_CHECKING:
    from hand_bench.evaluation.result import Result


@options.add_dataset_options
def score(
    predictions: Annotated[Path, typer.Argument(help="A directory with <id>.png for each sample.")],
    dataset: options.DatasetOption,
    split: options.Split = "test",
    allow_model_labelled: options.AllowModelLabelled = False,
    prediction_schema: Annotated[
        str | None, typer.Option(help="The predictions' schema, if finer than the ground truth's.")
    ] = None,
    prediction_masks: Annotated[
        str | None, typer.Option(help="How the predictions store their classes: ids, colours or binary.")
    ] = None,
    params: Annotated[int | None, typer.Option(help="The model's parameter count, self-reported.")] = None,
    gflops: Annotated[
        float | None, typer.Option(help="Its 10^9 multiply-adds at 480x640, self-reported.")
    ] = None,
    boundary: Annotated[bool, typer.Option("--boundary", help="Also compute Boundary IoU.")] = False,
    out: options.ResultOut = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    **dataset_options: Any,
) -> None:
    """Score a directory of PNG predictions from any framework."""
    import hand_bench
    from hand_bench.data.registry import DatasetOptions
    from hand_bench.data.splits import get_source_paths

    sources = [predictions, *get_source_paths(dataset, DatasetOptions(**dataset_options))]
    with lock_output_file(out, overwrite, sources):
        result = hand_bench.score(
            predictions,
            dataset,
            split=split,
            prediction_schema=prediction_schema,
            prediction_masks=prediction_masks,
            params=params,
            gflops=gflops,
            boundary=boundary,
            allow_model_labelled=allow_model_labelled,
            **dataset_options,
        )
        output_result(result, out, json)


def output_result(result: "Result", out: Path | None, json: bool) -> None:
    from hand_bench.evaluation.summary import print_result

    if out:
        result.save(out)
    if json:
        print(result.to_json(), end="")
    else:
        print_result(result)
