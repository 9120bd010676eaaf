"""The rendered datasets. `test` is frozen in the package; `train` and `val` are rendered as they are read."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

from hand_bench.data import rendered_frames
from hand_bench.data.builtin.published import make_split_info
from hand_bench.data.locations import SYNTH, make_address
from hand_bench.data.registry import DATASETS, Request
from hand_bench.data.splits import Row, SplitInfo, load_cached_split, make_row
from hand_bench.io.files import compute_sha256
from hand_bench.io.masks import read_mask
from hand_bench.runtime.terminal import track_progress
from hand_bench.runtime.threads import thread_map
from hand_bench.schemas import SCHEMAS

FROZEN = Path(__file__).with_name("synth_test")
COLUMNS_FILE = Path(__file__).with_name("synth_columns.parquet")
"""The keypoints and attributes of `train` and `val`, so that loading them needs no rendering."""

_COLUMNS = {
    "keypoints": datasets.List(datasets.List(datasets.List(datasets.Value("float32")))),
    **{name: datasets.Value("string") for name in ("skin_tone", "view", "hand_size")},
}


def load_splits(request: Request) -> dict[str, datasets.Dataset]:
    return {split: _load_split(make_split_info(request, split)) for split in request.split_names}


def _load_split(info: SplitInfo) -> datasets.Dataset:
    merge = SCHEMAS["parts"].merge_table(info.schema)

    def read_frozen_row(frame: Row) -> Row:
        image, mask = (
            rendered_frames.get_image_path(FROZEN, frame["id"]),
            rendered_frames.get_mask_path(FROZEN, frame["id"]),
        )
        columns = {name: frame[name] for name in _COLUMNS}
        return make_row(frame["id"], str(image), merge[read_mask(mask)], **columns)

    def read_frozen_rows() -> Iterator[Row]:
        return track_progress(
            thread_map(read_frozen_row, rendered_frames.read_index(FROZEN)), "Reading test masks", info.size
        )

    def list_unrendered_rows() -> Iterator[Row]:
        table = pq.read_table(COLUMNS_FILE, columns=list(_COLUMNS), filters=[("split", "=", info.split)])
        for seed, columns in enumerate(table.slice(0, info.size).to_pylist()):
            name = rendered_frames.format_frame_name(info.split, seed)
            image, mask = (
                make_address(SYNTH, file) for file in rendered_frames.format_rendered_names(name, merge)
            )
            yield make_row(name, image, mask, **columns)

    index, rows = (FROZEN / rendered_frames.INDEX_FILE, read_frozen_rows)
    if info.split != "test":
        index, rows = COLUMNS_FILE, list_unrendered_rows
    versions = [compute_sha256(index), str(index.stat().st_mtime_ns)]
    return load_cached_split(info, source=str(index), versions=versions, rows=rows, columns=_COLUMNS)


def freeze() -> None:
    """Render the files that ship in the package: the test split, and the columns of the other splits."""
    sizes = {split: range(size or 0) for split, size in DATASETS["synth-finger"].splits.items()}
    render = rendered_frames.render_stored
    rendered_frames.write_frames(FROZEN, partial(render, "test"), sizes.pop("test"), "test", overwrite=True)
    rows = [
        {"split": split, **rendered_frames.describe_frame(frame)}
        for split, seeds in sizes.items()
        for frame in track_progress(
            thread_map(partial(render, split), seeds), f"Rendering {split}", len(seeds)
        )
    ]
    layout = datasets.Features({"split": datasets.Value("string"), **_COLUMNS}).arrow_schema
    pq.write_table(pa.Table.from_pylist(rows, layout), COLUMNS_FILE, compression="zstd", compression_level=19)
