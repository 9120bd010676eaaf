"""`hand-bench show`, `stats` and `dump`: a split as an image, a table or files."""

import json as json_module
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from hand_bench.cli import options
from hand_bench.errors import HandBenchError
from hand_bench.io.files import lock_output_file, write_atomically
from hand_bench.io.output_check import check_outputs


@options.add_dataset_options
def show(
    dataset: options.DatasetArgument,
    out: Annotated[Path | None, typer.Option(help="A .jpg or .png. By default DATASET-SPLIT.jpg.")] = None,
    count: Annotated[int, typer.Option(min=1, max=600, help="Frames, spread over the split.")] = 24,
    split: options.Split = "test",
    overwrite: options.Overwrite = False,
    **dataset_options: Any,
) -> None:
    """Draw a contact sheet of a dataset's frames with their labels."""
    out = out or Path(re.sub(r"\W+", "-", f"{dataset}-{split}") + ".jpg")
    if out.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise HandBenchError(f"{out} must end in .jpg or .png.")
    from hand_bench.data.inspection import draw_preview_sheet
    from hand_bench.data.registry import DatasetOptions
    from hand_bench.data.splits import get_source_paths, resolve_split

    resolved = DatasetOptions(**dataset_options)
    with lock_output_file(out, overwrite, get_source_paths(dataset, resolved)):
        frames, info = resolve_split(dataset, split, resolved)
        count = min(count, len(frames))
        if not count:
            raise HandBenchError(f"The {split} split of {dataset} has no frames.")
        with write_atomically(out) as temporary:
            draw_preview_sheet(frames, info, count).save(temporary, quality=90)
    print(f"Wrote {out}: {count:,} of {len(frames):,} frames")


@options.add_dataset_options
def stats(
    dataset: options.DatasetArgument,
    split: options.Split = "test",
    json: options.Json = False,
    **dataset_options: Any,
) -> None:
    """Count each class's frames and pixels."""
    from hand_bench.data.inspection import compute_class_statistics
    from hand_bench.data.registry import DatasetOptions
    from hand_bench.data.splits import resolve_split
    from hand_bench.runtime.terminal import build_table, format_percent, stdout

    resolved = DatasetOptions(**dataset_options)
    frames, info = resolve_split(dataset, split, resolved)
    rows = compute_class_statistics(frames, info)
    if json:
        summary = {"dataset": dataset, "split": split, "schema": info.schema.name, "samples": len(frames)}
        print(json_module.dumps(summary | {"classes": [row._asdict() for row in rows]}, indent=2))
        return
    stdout.print(f"{dataset} {split}: {len(frames):,} samples\n")
    cells = [
        (row.id, row.name, f"{row.frames:,}", f"{row.pixels:,}", format_percent(row.share)) for row in rows
    ]
    unit = "points" if info.at_points else "pixels"
    stdout.print(build_table(["id", "class", "frames", unit, f"% of {unit}"], cells, numbers=(0, 2, 3, 4)))


@options.add_dataset_options
def dump(
    dataset: options.DatasetArgument,
    out: Annotated[Path, typer.Option(help="Gets images/<id>, masks/<id>.png, schema.json and dump.json.")],
    split: options.Split = "test",
    allow_model_labelled: options.AllowModelLabelled = False,
    overwrite: options.Overwrite = False,
    **dataset_options: Any,
) -> None:
    """Write a split as image and mask files, for other frameworks."""
    from hand_bench.data.dump import DUMP_FILE, dump_split
    from hand_bench.data.registry import DatasetOptions
    from hand_bench.data.splits import get_source_paths
    from hand_bench.evaluation.ground_truth import load_ground_truth

    resolved = DatasetOptions(**dataset_options)
    check_outputs([out], get_source_paths(dataset, resolved), marker=DUMP_FILE)
    # Plain files cannot carry the model_labelled flag.
    ground_truth = load_ground_truth(dataset, split, resolved, allow_model_labelled)
    dump_split(ground_truth.dataset, ground_truth.info, out, overwrite=overwrite)
    print(f"Wrote {len(ground_truth.dataset):,} samples of {dataset} {split} to {out}")
