"""`hand-bench train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hand_bench.cli import options as common
from zoo.cli import options


@common.add_dataset_options
def train(
    model: Annotated[str, typer.Argument(help="An architecture from `hand-bench models` or --plugin.")],
    dataset: common.DatasetOption,
    out: Annotated[Path, typer.Option(help="The run directory. The same command resumes it.")],
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    recipe: options.RecipeName = None,
    settings: options.Settings = None,
    init: Annotated[str | None, typer.Option(metavar="MODEL", help="Start from these weights.")] = None,
    teacher: Annotated[str | None, typer.Option(metavar="MODEL", help="Distil its features.")] = None,
    backbone_file: Annotated[
        Path | None, typer.Option(help="A local copy of the backbone's weights.")
    ] = None,
    seed: options.Seed = 0,
    split: common.Split = "train",
    backgrounds: options.Backgrounds = None,
    device: options.Device = None,
    workers: options.Workers = None,
    validations: options.Validations = 5,
    checkpoint_seconds: Annotated[float, typer.Option(min=0, help="Time between checkpoints.")] = 60,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace another run in --out.")] = False,
    plugin: options.Plugin = None,
    **dataset_options: Any,
) -> None:
    """Train or fine-tune a model."""
    import zoo
    from hand_bench.runtime.distributed import get_rank

    record = zoo.train(
        model,
        dataset,
        out,
        steps=steps,
        minutes=minutes,
        recipe=recipe,
        settings=options.parse_settings(settings),
        init=init,
        teacher=teacher,
        backbone_file=backbone_file,
        seed=seed,
        split=split,
        backgrounds=backgrounds,
        device=device,
        workers=workers,
        validations=validations,
        checkpoint_seconds=checkpoint_seconds,
        overwrite=overwrite,
        **dataset_options,
    ).current_record()
    if get_rank() == 0:
        scores = "".join(f", {name} mIoU {100 * score:.2f}" for name, score in record.scores.items())
        samples = record.training[-1].samples
        print(f"{out}: {f'{samples:,} samples' if samples else 'the starting weights'}{scores}")
