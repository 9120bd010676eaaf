"""`hand-bench evaluate`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from hand_bench.cli import options as common
from hand_bench.cli.score import output_result
from hand_bench.io.files import lock_output_file
from zoo.cli import options

Corrupt = Annotated[
    str | None,
    typer.Option(help="Corrupt the frames: small, turned, blur, dark, jpeg or grey. `all` gives each drop."),
]


@common.add_dataset_options
def evaluate(
    model: options.TrainedModel,
    dataset: common.DatasetOption,
    split: common.Split = "test",
    allow_model_labelled: common.AllowModelLabelled = False,
    allow_training_frames: Annotated[
        bool, typer.Option("--allow-training-frames", help="Score a run on frames that it trained on.")
    ] = False,
    plugin: options.Plugin = None,
    size: options.Size = None,
    refine: Annotated[
        bool, typer.Option("--refine", help="Add a second pass over a crop of each hand.")
    ] = False,
    corrupt: Corrupt = None,
    batch_size: Annotated[int, typer.Option(min=1, help="The most images in a batch.")] = 8,
    device: options.Device = None,
    out: common.ResultOut = None,
    save_predictions: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write each sample's mask here, for `hand-bench score`."),
    ] = None,
    worst: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the worst frames in this .png or .jpg file.")
    ] = None,
    overwrite: common.Overwrite = False,
    json: common.Json = False,
    **dataset_options: Any,
) -> None:
    """Score a model on a dataset."""
    import hand_bench
    from hand_bench.data.registry import DatasetOptions
    from hand_bench.data.splits import get_source_paths
    from hand_bench.runtime.distributed import get_rank, join_process_group, run_on_rank_zero, select_device
    from zoo.factory import load_trained_model
    from zoo.record import MODEL_FILES

    # A result may be written into a run's directory, beside the model's files.
    model_paths = [Path(model, name) for name in (*MODEL_FILES, "run.json", "checkpoint.pt")]
    sources = [*model_paths, *(plugin or ()), *get_source_paths(dataset, DatasetOptions(**dataset_options))]
    sources += [model] * Path(model).is_file()
    with join_process_group(select_device(device)), ExitStack() as locks:
        run_on_rank_zero(lambda: locks.enter_context(lock_output_file(out, overwrite, sources)))
        trained = load_trained_model(model)
        trained.move_to(device)
        result = hand_bench.evaluate(
            trained,
            dataset,
            split=split,
            size=None if size is None else common.parse_size(size),
            refine=refine,
            corrupt=corrupt,
            batch_size=batch_size,
            distributed=True,
            allow_training_frames=allow_training_frames,
            allow_model_labelled=allow_model_labelled,
            save_predictions=save_predictions,
            worst=worst,
            overwrite=overwrite,
            **dataset_options,
        )
        if get_rank() == 0:
            output_result(result, out, json)
