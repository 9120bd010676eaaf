"""`hand-bench predict`."""

import tempfile
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from hand_bench.cli import options as common
from hand_bench.errors import HandBenchError
from zoo.cli import options
from zoo.prediction import defaults


def predict(
    inputs: Annotated[
        list[Path] | None, typer.Argument(help="Images, videos, or directories of them.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Receives masks/<stem>.png and overlays/<stem>.jpg or .mp4.")
    ] = None,
    table: Annotated[
        Path | None, typer.Option(help="A .csv or .parquet file, with one row per hand and frame.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="A name with weights, a run directory, hf://user/repo or an export. By default "
            f"{defaults.IMAGE_MODEL} for images and --blur, and {defaults.VIDEO_MODEL} for video."
        ),
    ] = None,
    schema: Annotated[
        str | None,
        typer.Option(help=f"The masks' classes. By default {defaults.SCHEMA}, or those of --model."),
    ] = None,
    hands: Annotated[
        bool,
        typer.Option("--hands", help="Also write each hand's side, box and joints, to hands/<stem>.json."),
    ] = False,
    masks: Annotated[
        bool, typer.Option("--masks", "--video-masks", help="Write masks for videos and with --blur too.")
    ] = False,
    blur: Annotated[bool, typer.Option("--blur", help="Hide the hands in the overlays.")] = False,
    show: Annotated[bool, typer.Option("--show", help="Show the overlays in a window.")] = False,
    max_hands: Annotated[
        int | None, typer.Option(min=1, help="Find at most this many hands in a frame. By default, all.")
    ] = None,
    size: options.Size = None,
    refine: Annotated[
        bool | None,
        typer.Option(help="Zoom on each hand. By default, if trained for it.", show_default=False),
    ] = None,
    mirrored: Annotated[bool, typer.Option("--mirrored", help="The images are selfie views.")] = False,
    camera: Annotated[
        int | None, typer.Option(min=0, max=99, metavar="N", help="Record from this camera until Ctrl-C.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="Stop the camera after this long.")] = None,
    device: options.Device = None,
    plugin: options.Plugin = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Find the hands in your own images, videos or camera."""
    if bool(inputs) == (camera is not None):
        raise HandBenchError("Give either images and videos, or --camera 0.")
    if seconds is not None and (camera is None or not seconds > 0):
        raise HandBenchError("--seconds takes a number above 0, and applies only with --camera.")
    if out is None and (hands or masks or not (show or (table and not blur))):
        raise HandBenchError("Give --out, the output directory. Only --show and --table work without it.")
    if blur and max_hands:
        raise HandBenchError("--blur hides every hand, so it cannot be combined with --max-hands.")
    input_size = None if size is None else common.parse_size(size)

    from hand_bench.io.files import lock_directory, lock_output_file
    from hand_bench.io.media import format_skipped_files, is_media
    from hand_bench.runtime.terminal import stderr, stdout
    from zoo.prediction.batch import CAMERA_JOB, Batch
    from zoo.prediction.files import OutputDirectory, find_inputs, make_jobs
    from zoo.prediction.outputs import Style
    from zoo.prediction.parser import make_command_parser
    from zoo.prediction.preview import Preview
    from zoo.prediction.table import check_table_format
    from zoo.prediction.video_io import is_video

    if out is not None and is_media(out) and not out.is_dir():
        raise HandBenchError(f"--out takes a directory, which receives masks/ and overlays/, got {out}.")
    if table:
        check_table_format(table)
    files, skipped = find_inputs(inputs or [])
    jobs, sources = make_jobs(files) or [CAMERA_JOB], [*files, model, schema, *(plugin or ())]
    directory = OutputDirectory(out, masks or not blur, masks, hands, overwrite) if out else None
    if model is None and find_spec("torch") is None:
        raise HandBenchError("The pretrained models need torch. Pass an exported file as --model FILE.onnx.")
    with ExitStack() as stack:
        if directory:
            stack.enter_context(lock_directory(directory.path))
            directory.check_jobs(jobs, sources)
        stack.enter_context(lock_output_file(table, overwrite, sources))
        style = Style(blur, hands or show, stack.enter_context(closing(Preview())) if show else None)
        settings = {"size": input_size, "refine": refine, "mirrored": mirrored, "max_hands": max_hands}
        parsers = {
            for_video: make_command_parser(model, for_video and not blur, schema, device=device, **settings)
            for for_video in {is_video(job.source) for job in jobs}
        }
        mask_schema = parsers[is_video(jobs[0].source)].schema
        if hands or blur or table:
            mask_schema.check_has_hands()
        if directory:
            directory.prepare_schema(jobs, mask_schema)
        # Beside the table, since the system's temporary directory may be held in memory.
        rows = stack.enter_context(tempfile.TemporaryFile(dir=table and table.parent))
        batch = Batch(parsers, directory, style, table, rows)
        if camera is None:
            failure_count = batch.process_files(jobs) + len(skipped)
            total = len(jobs) + len(skipped)
            summary = f"the results of {total - failure_count:,} of {total:,} inputs"
        else:
            stderr.print(f"Reading camera {camera}. Press Ctrl-C to stop.")
            failure_count, summary = 0, f"{batch.record_camera(camera, seconds):,} frames"
    if skipped:
        stderr.print(format_skipped_files(skipped))
    if (out or table) and batch.hand_counts:
        stdout.print(
            f"Wrote {summary} to {' and '.join(map(str, filter(None, (out, table))))}", soft_wrap=True
        )
    if blur:
        hand_count = sum(batch.hand_counts.values())
        stdout.print(f"Hid {hand_count:,} hand{'s' * (hand_count != 1)}.")
        for source in (source for source, count in batch.hand_counts.items() if not count):
            stderr.print(f"Found no hand in {source}. Check it before you share it.")
    if failure_count:
        raise typer.Exit(1)
