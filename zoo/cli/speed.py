"""`hand-bench speed`."""

import dataclasses
import json as json_module
import os
from typing import TYPE_CHECKING, Annotated

import typer

from hand_bench.cli import options as common
from zoo.cli import options

if TYPE_CHECKING:
    from zoo.prediction.speed import Speed


def speed(
    model: options.TrainedModel,
    frame: Annotated[str, typer.Option(metavar="HxW", help="The size of the frames and masks.")] = "480x640",
    size: options.Size = None,
    refine: Annotated[
        bool | None,
        typer.Option(help="Zoom on each hand. By default, as `predict` does.", show_default=False),
    ] = None,
    frames: Annotated[int, typer.Option(min=1, max=10**6, help="How many to time.")] = 100,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, help="By default, the runtime decides.")
    ] = None,
    untrained: Annotated[
        bool, typer.Option("--untrained", help="Time an architecture with random weights.")
    ] = False,
    device: options.Device = None,
    plugin: options.Plugin = None,
    json: common.Json = False,
) -> None:
    """Measure latency, frames a second and peak memory, from a frame to its mask and hands."""
    import zoo
    from hand_bench.inference.sizes import validate_size
    from zoo.prediction.speed import measure_speed, render_frames

    frame_size = validate_size(common.parse_size(frame))
    input_size = None if size is None else common.parse_size(size)
    parser = zoo.HandParser(
        zoo.get(model) if untrained else model, size=input_size, refine=refine, device=device
    )
    if untrained:
        parser.model.move_to(device)
    if threads and parser.model.runtime.startswith("torch"):
        import torch

        torch.set_num_threads(threads)
    elif threads:
        os.environ["OMP_NUM_THREADS"] = str(threads)  # read when an ONNX Runtime session starts
    result = measure_speed(parser, render_frames(frame_size), frames)
    if untrained and getattr(parser.model, "record", None) is None:
        result = dataclasses.replace(result, model=f"{result.model} (untrained)")
    print(json_module.dumps(dataclasses.asdict(result), indent=2) if json else _format_report(result))


def _format_report(result: "Speed") -> str:
    passes = f"{result.passes_per_frame:.1f} passes a frame, with zoom" if result.refine else "one pass"
    peaks = ((result.peak_memory_mb, "for the process"), (result.peak_gpu_memory_mb, "on the GPU"))
    rows = {
        "model": result.model,
        "runtime": result.runtime,
        "hardware": f"{result.hardware}, {result.threads} thread{'s' * (result.threads > 1)}",
        "frames": "{:,} of {}x{}, seen at {}x{}; {}".format(
            result.frames, *result.frame, *result.size, passes
        ),
        "latency": f"p50 {result.p50_ms:.1f} ms, p90 {result.p90_ms:.1f} ms, p99 {result.p99_ms:.1f} ms",
        "throughput": f"{result.fps:.1f} frames a second",
        "peak memory": ", ".join(f"{mb:,.0f} MB {where}" for mb, where in peaks if mb) or "not measured",
    }
    return "\n".join(f"{name:<13}{value}" for name, value in rows.items())
