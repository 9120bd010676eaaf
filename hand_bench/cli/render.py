"""`hand-bench render`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hand_bench.cli import options
from hand_bench.errors import HandBenchError
from hand_bench.io.output_check import check_outputs

MAX_FRAME_COUNT = 10_000_000


def render(
    count: Annotated[int, typer.Option(min=1, max=MAX_FRAME_COUNT, help="How many frames.")],
    out: Annotated[
        Path, typer.Option(help="The directory for images/, masks/, schema.json and frames.json.")
    ],
    size: Annotated[
        str | None, typer.Option(help="Height x width, such as 240x320.", show_default="320; 128 for crops")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=10**12, help="The first frame's seed; the rest count up.")
    ] = 0,
    schema: Annotated[
        str, typer.Option(help="The masks' schema: a built-in one, such as parts or hand.")
    ] = "finger",
    crops: Annotated[bool, typer.Option("--crops", help="Squares about one hand, not whole scenes.")] = False,
    backgrounds: Annotated[
        Path | None,
        typer.Option(help="A directory of photographs without people, to mix with the drawn rooms."),
    ] = None,
    version: Annotated[
        int, typer.Option(min=1, max=3, help="The renderer's version. synth-finger is drawn by version 1.")
    ] = 2,
    overwrite: options.Overwrite = False,
) -> None:
    """Render labelled frames for training. None is ever a frame of the val or test split."""
    from hand_bench.data.rendered_frames import INDEX_FILE, write_frames
    from hand_bench.render import Backgrounds, render_crop, render_scene
    from hand_bench.render.scene import check_size
    from hand_bench.runtime.terminal import stdout
    from hand_bench.schemas import get_schema

    height, width = options.parse_size(size or ("128" if crops else "320"))
    check_size((height, width))
    if crops and height != width:
        raise HandBenchError(f"Crops are square. Give --size one number, not {height}x{width}.")
    classes = get_schema(schema)
    check_outputs([out], [backgrounds, Path(schema) if schema.endswith(".json") else None], marker=INDEX_FILE)
    background_images = None if backgrounds is None else Backgrounds(backgrounds)
    kind = "crop" if crops else "scene"
    render_frame = partial(render_crop, size=height) if crops else partial(render_scene, size=(height, width))
    seeds = range(seed, seed + count)
    render_frame = partial(render_frame, backgrounds=background_images, version=version)
    write_frames(out, render_frame, seeds, kind, schema=classes, version=version, overwrite=overwrite)
    stdout.print(
        f"Wrote {count:,} {kind}{'s' * (count > 1)} with {classes.name} masks to {out}", soft_wrap=True
    )
