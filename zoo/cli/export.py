"""`hand-bench export`."""

from pathlib import Path
from typing import Annotated

import typer

from hand_bench.cli import options as common
from zoo.cli import options


def export(
    model: Annotated[str, typer.Argument(help="A name with weights, a run directory or hf://user/repo.")],
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    schema: Annotated[
        str | None, typer.Option(help="A coarser schema for the mask. By default the model's own.")
    ] = None,
    frame: Annotated[
        str | None, typer.Option(metavar="HxW", help="Accept images of this size only. By default, any size.")
    ] = None,
    size: options.Size = None,
    refine: Annotated[
        bool | None,
        typer.Option(help="Keep the second pass. By default, if trained for it.", show_default=False),
    ] = None,
    int8: Annotated[bool, typer.Option("--int8", help="Quantize, for speed on a CPU.")] = False,
    calibration: Annotated[
        Path | None, typer.Option(help="Images to calibrate --int8 on. By default, rendered frames.")
    ] = None,
    overwrite: common.Overwrite = False,
    plugin: options.Plugin = None,
) -> None:
    """Write a model as an ONNX file, which runs without torch."""
    frame_size, input_size = (None if text is None else common.parse_size(text) for text in (frame, size))

    from zoo.export import writer
    from zoo.factory import load_trained_model

    header = writer.export(
        load_trained_model(model, schema),
        out,
        frame=frame_size,
        size=input_size,
        refine=refine,
        int8=int8,
        calibration=calibration,
        overwrite=overwrite,
    )
    megabytes = out.expanduser().stat().st_size / 1e6
    print(f"Wrote {out}: {header.precision}, {megabytes:.1f} MB, for images of {frame or 'any size'}.")
