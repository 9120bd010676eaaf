"""`hand-bench annotate`."""

from pathlib import Path
from typing import Annotated

import typer

from hand_bench.errors import HandBenchError
from zoo.cli import options
from zoo.prediction.defaults import IMAGE_MODEL


def annotate(
    directory: Annotated[Path, typer.Argument(help="A directory of images or videos, or one video.")],
    model: Annotated[
        str | None, typer.Option(help="A name, a run directory or hf://user/repo.", show_default=IMAGE_MODEL)
    ] = None,
    schema: Annotated[
        str | None, typer.Option(help="The model's schema or a coarser one: a name or a JSON file.")
    ] = None,
    every: Annotated[float, typer.Option(help="Seconds between the frames taken from a video.")] = 1.0,
    open_labelme: Annotated[bool, typer.Option("--open/--no-open", help="Open labelme afterwards.")] = True,
    device: options.Device = None,
    plugin: options.Plugin = None,
) -> None:
    """Let a model draft LabelMe polygons for each image, then correct them in labelme."""
    from hand_bench.io.files import lock_directory
    from hand_bench.runtime.dependencies import format_install_hint
    from hand_bench.runtime.terminal import stdout, track_progress
    from hand_bench.schemas import get_schema
    from zoo.annotation import annotate as drafting
    from zoo.annotation.video_sampling import sample_videos
    from zoo.prediction.files import record_failure

    if not 0 < every < float("inf"):
        raise HandBenchError(f"--every must be a number of seconds above 0, not {every}.")
    requested_schema = None if schema is None else get_schema(schema)
    directory = drafting.resolve_image_directory(directory.expanduser(), every)
    stored_schema = drafting.read_directory_schema(directory)
    if requested_schema and stored_schema and requested_schema != stored_schema:
        raise HandBenchError(
            f"{directory} is labelled in schema {stored_schema.name!r}, by its schema.json. Drop --schema."
        )
    classes = stored_schema or requested_schema
    failures: list[Path] = []
    with lock_directory(directory):
        sample_videos(directory, every, failures)
        pending, annotated = drafting.find_images(directory, failures)
        if not pending and not annotated:
            raise HandBenchError(f"{directory} holds no images or videos that can be read.")
        if pending or classes is None:
            from zoo.prediction.parser import make_command_parser

            parser = make_command_parser(model, schema=classes, device=device)
            classes = classes or parser.schema
        for path in track_progress(pending, "Drawing polygons", len(pending)):
            with record_failure(path, failures):
                shown_path, image = drafting.read_for_labelme(path)
                drafting.write_draft(directory, shown_path, parser(image).mask, classes)
    stdout.print(
        f"Drafted {len(set(pending) - set(failures)):,} and kept {len(annotated):,} annotations "
        f"in {directory}.\nCorrect each draft, then untick its flag 'model_labelled'.",
        soft_wrap=True,
    )
    if open_labelme and (program := drafting.find_labelme()):
        drafting.run_labelme(program, directory, classes)
    elif open_labelme:
        stdout.print(f"labelme is not installed. {format_install_hint('labelme')}", soft_wrap=True)
    if failures:
        raise typer.Exit(1)
