"""A dataset as a Hub repository: Parquet with embedded images, a manifest and a card."""

import itertools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

from hand_bench.data.hub.manifest import MANIFEST_FILE, Manifest, StoredSplit
from hand_bench.data.hub.private_metadata import strip_metadata
from hand_bench.data.registry import DatasetOptions, get_dataset_entry, load_splits
from hand_bench.data.sample import Row, Sample
from hand_bench.data.split_info import ALL, SplitInfo, read_column
from hand_bench.data.splits import iterate_samples
from hand_bench.errors import HandBenchError
from hand_bench.hub import cards
from hand_bench.hub.repository import Repository
from hand_bench.hub.upload import Destination
from hand_bench.io.files import compute_sha256, get_cache_directory
from hand_bench.io.markdown import escape_text, format_code_block, format_table
from hand_bench.runtime.terminal import track_progress
from hand_bench.runtime.threads import thread_map
from hand_bench.schemas import get_schema

SHARD_BYTES = 500 * 2**20
ROW_GROUP_SIZE = 32

_RHD_PATH = re.compile("RHD_published_v2|RHD_v1-1", re.IGNORECASE)


def push_dataset(
    name: str,
    repository: str,
    *,
    split: str | None = None,
    licence: str | None = None,
    public: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Repository:
    """Upload what `load(name, split, **options)` gives. Returns the repository at the new commit."""
    entry = get_dataset_entry(name)
    if not entry.redistributable:
        raise HandBenchError(f"{name} cannot be pushed: its terms grant no right to redistribute it.")
    destination = Destination(Repository.parse(repository, "dataset"), public, overwrite)
    destination.check(licence)
    splits = load_splits(name, split, DatasetOptions(**options))
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="push-", dir=get_cache_directory()) as temporary:
        directory, stored_splits = Path(temporary), {}
        (directory / "data").mkdir()
        for key, dataset in splits.items():
            info = SplitInfo.of(dataset)
            assert info is not None
            shards = _write_shards(dataset, key, directory)
            checksums = {shard: compute_sha256(directory / shard) for shard in shards}
            stored_splits[key] = StoredSplit(
                samples=len(dataset),
                size=info.size,
                files=checksums,
                shared_scene_count=info.shared_scene_count,
            )
        assert info is not None
        manifest = Manifest(
            dataset=info.dataset,
            version=info.version,
            classes=info.schema.to_json(),
            splits=stored_splits,
            at_points=info.at_points,
        )
        return destination.upload(
            {
                **{shard: directory / shard for part in stored_splits.values() for shard in part.files},
                MANIFEST_FILE: (manifest.model_dump_json(indent=2) + "\n").encode(),
                cards.CARD_FILE: _build_dataset_card(destination.repository, manifest, splits, licence),
            }
        )


def _write_shards(dataset: datasets.Dataset, split: str, directory: Path) -> Iterator[str]:
    def embed_files(sample: Sample) -> Row:
        data, name = sample.image_bytes(), f"The image of {sample.id}"
        if _RHD_PATH.search(sample.row["image"]["path"] or ""):
            raise HandBenchError(
                f"{sample.id} lies in RHD's directory, whose terms grant no right to redistribute it."
            )
        image, mask = strip_metadata(data, name), sample.mask_bytes()
        return {**sample.row, "image": {"bytes": image, "path": None}, "mask": {"bytes": mask, "path": None}}

    arrow_schema = dataset.features.arrow_schema
    rows = track_progress(thread_map(embed_files, iterate_samples(dataset)), f"Packing {split}", len(dataset))
    groups = (
        pa.Table.from_pylist(list(batch), schema=arrow_schema)
        for batch in itertools.batched(rows, ROW_GROUP_SIZE)
    )
    for shard_index, first_group in enumerate(groups):
        shard, byte_count = f"data/{split}-{shard_index:05}.parquet", 0
        with pq.ParquetWriter(directory / shard, arrow_schema) as writer:
            for group in itertools.chain([first_group], groups):
                writer.write_table(group)
                byte_count += group.nbytes
                if byte_count >= SHARD_BYTES:
                    break
        yield shard


def _build_dataset_card(
    repository: Repository, manifest: Manifest, splits: dict[str, datasets.Dataset], licence: str | None
) -> bytes:
    entry = get_dataset_entry(manifest.dataset)
    draft_counts = {
        name: sum(map(bool, read_column(split, "model_labelled")))
        for name, split in splits.items()
        if "model_labelled" in split.features
    }
    sizes = [
        (name, f"{part.samples:,}" + f" of {part.size:,}" * (part.samples < part.size))
        for name, part in manifest.splits.items()
    ]
    blocks = [
        f"# {escape_text(repository.id)}",
        "Images for hand parsing, each with a mask that holds a class id at every pixel; 255 means ignore.",
        format_code_block("import hand_bench", f'splits = hand_bench.load("{repository}")'),
        "Or, without hand-bench:",
        format_code_block("import datasets", f'splits = datasets.load_dataset("{repository.id}")'),
        "## Splits",
        format_table(["Split", "Samples"], sizes),
        *(
            f"In {escape_text(name)}, {count:,} masks are model-labelled and unchecked (`model_labelled`)."
            for name, count in draft_counts.items()
            if count
        ),
        f"{escape_text(entry.title)}: {escape_text(entry.description)}" if entry.benchmark else "",
        *cards.format_classes(get_schema(manifest.classes)),
    ]
    # `datasets` reserves the name "all".
    files = [
        {"split": "full" if name == ALL else name, "path": list(part.files)}
        for name, part in manifest.splits.items()
    ]
    configs = [{"config_name": "default", "data_files": files}]
    return cards.build_card(blocks, licence, task_categories=["image-segmentation"], configs=configs)
