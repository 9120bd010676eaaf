"""`hf://datasets/user/repo`: Parquet files from `hand-bench push dataset` or from `Dataset.push_to_hub`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from datasets.features.features import require_decoding

from hand_bench.data.hub.manifest import MANIFEST, MANIFEST_FILE, Manifest, StoredSplit
from hand_bench.data.readers.listing import read_source_image
from hand_bench.data.registry import DATASETS, Request
from hand_bench.data.sample import Row
from hand_bench.data.sample_ids import SPLIT_NAMES
from hand_bench.data.split_info import ALL, SplitInfo, make_ids_unique
from hand_bench.data.splits import check_same_size, load_cached_split, make_row
from hand_bench.errors import HandBenchError, make_unknown_name_error
from hand_bench.hub.repository import Repository, evict_on_error
from hand_bench.io.files import get_cache_directory, write_text
from hand_bench.io.masks import MaskReading, read_mask
from hand_bench.schemas import SCHEMAS, Schema, get_schema

_MAIN_COLUMNS = ("id", "image", "mask")

Splits = dict[str, datasets.Dataset]


def load_splits(request: Request) -> Splits:
    splits = load_repository(request.name, request.split, request.schema, request.masks, request.schema)
    infos = [_get_split_info(split) for split in splits.values()]
    for info, split in zip(infos, splits.values(), strict=True):
        if len(split) < info.size and not request.partial:
            raise HandBenchError(
                f"{request.name} has {len(split):,} of its {info.size:,} {info.split} samples. Pass "
                "--partial (partial=True) to use what is there."
            )
    if request.split != ALL or ALL in splits:
        return splits
    split_names = [name for name, split in splits.items() for _ in range(len(split))]
    concatenated = make_ids_unique(datasets.concatenate_datasets(list(splits.values())), split_names)
    return {ALL: replace(infos[0], split=ALL, size=sum(info.size for info in infos)).describe(concatenated)}


def load_repository(
    address: str,
    split: str | None = None,
    target: Schema | None = None,
    masks: MaskReading | None = None,
    default_schema: Schema | None = SCHEMAS["finger"],
) -> Splits:
    """One split or all, in `target` or as stored. `masks` and `default_schema` stand in for a manifest."""
    repository, splits = Repository.parse(address, "dataset"), {}
    with repository.pin_commit(MANIFEST_FILE) as pinned:
        if path := pinned.fetch_if_present(MANIFEST_FILE):
            with evict_on_error(path):
                manifest, masks = MANIFEST.load(path), "ids"
        elif default_schema:
            manifest = _infer_manifest(pinned, default_schema)
        else:
            raise HandBenchError(f"{repository} has no {MANIFEST_FILE} to name its classes. Give --schema.")
        if split not in (None, ALL, *manifest.splits):
            raise make_unknown_name_error(f"{repository} split", str(split), {**manifest.splits, ALL: None})
        stored = get_schema(manifest.classes)
        # A repository could claim any name, so it never gets a benchmark's. Its address is then its name.
        is_user_data = manifest.dataset in DATASETS and not DATASETS[manifest.dataset].benchmark
        for name in [split] if split in manifest.splits else manifest.splits:
            entry = manifest.splits[name]
            files = [pinned.fetch(file, checksum if path else None) for file, checksum in entry.files.items()]
            info = SplitInfo(str(repository), manifest.version, name, target or stored, entry.size)
            info = replace(info, at_points=manifest.at_points, shared_scene_count=entry.shared_scene_count)
            table = _read_split(files, stored, info, masks)
            if path and len(table) != entry.samples:
                raise HandBenchError(f"{MANIFEST_FILE} in {repository} miscounts {name}. Push it again.")
            dataset_name = manifest.dataset if is_user_data else info.dataset
            splits[name] = replace(info, dataset=dataset_name, size=entry.size or len(table)).describe(table)
    return splits


def _infer_manifest(pinned: Repository, schema: Schema) -> Manifest:
    """A manifest without counts or checksums, of the files that `datasets` resolves from the card."""
    cache_path, prefix = get_cache_directory() / f"hub/{pinned.id}@{pinned.revision}.json", f"{pinned}/"
    if not cache_path.exists():  # `datasets` cannot resolve them offline
        with pinned.translate_errors("list the files of"):
            if Path(pinned.id).exists():
                raise ValueError(f"`datasets` would read the local path {pinned.id}. Run this elsewhere.")
            builder = datasets.load_dataset_builder(pinned.id, revision=pinned.revision)
        write_text(
            cache_path, json.dumps({str(key): urls for key, urls in builder.config.data_files.items()})
        )
    splits: dict[str, StoredSplit] = {}
    for name, urls in json.loads(cache_path.read_bytes()).items():
        empty = StoredSplit.model_construct(samples=0, size=0, files={})
        for url in urls:
            if not url.endswith(".parquet") or not url.startswith(prefix):
                raise HandBenchError(f"{pinned} lists {url}, which is not one of its Parquet files.")
            splits.setdefault(SPLIT_NAMES.get(name, name), empty).files[url.removeprefix(prefix)] = ""
    return Manifest.model_construct(dataset="", version=1, classes=schema.to_json(), splits=splits)


def _read_split(
    files: Sequence[Path], stored: Schema, info: SplitInfo, masks: MaskReading | None
) -> datasets.Dataset:
    merge, label = stored.merge_table(info.schema), f"The {info.split} split of {info.dataset}"

    def convert_row(row_index: int, fields: Row) -> Row:
        image, mask = fields["image"], fields["mask"]
        # A bare path would be opened on this machine.
        if not all(isinstance(cell, dict) and cell.get("bytes") for cell in (image, mask)):
            raise HandBenchError(f"{label} lacks an embedded image or mask in row {row_index}.")
        name = fields.get("id")
        if name is None:
            name = PureWindowsPath(image.get("path") or f"{info.split}-{row_index:06}").stem
        source = f"The mask of {name} in {info.dataset}"
        ids = read_mask(mask["bytes"], stored, source, masks=masks)
        stored.check_ids(ids, source)
        source_image = read_source_image(image["bytes"], f"The image of {name} in {info.dataset}")
        check_same_size(source_image.image, ids, source)
        return make_row(str(name), source_image.stored, merge[ids], **{key: fields[key] for key in columns})

    def iterate_rows() -> Iterator[Row]:
        batches = (batch for file in files for batch in pq.ParquetFile(file).iter_batches(32))
        records = (fields for batch in batches for fields in batch.to_pylist())
        return (convert_row(row_index, fields) for row_index, fields in enumerate(records))

    try:
        arrow_schema, *others = (pq.read_schema(file) for file in files)
        if not {"image", "mask"} <= set(arrow_schema.names) or any(other != arrow_schema for other in others):
            raise HandBenchError(
                f"{label} needs the same columns in every file, among them image and mask. It has "
                f"{', '.join(arrow_schema.names)}."
            )
        columns = {
            name: feature
            for name, feature in datasets.Features.from_arrow_schema(arrow_schema).items()
            if name not in _MAIN_COLUMNS and not require_decoding(feature)
        }
        versions = [*map(str, files), str(masks)]  # each path holds its commit
        return load_cached_split(
            info, source=info.dataset, versions=versions, rows=iterate_rows, columns=columns
        )
    except pa.ArrowException as error:
        with evict_on_error(*files):
            raise HandBenchError(f"{label} cannot be read as Parquet ({error}). Try again.") from error


def _get_split_info(split: datasets.Dataset) -> SplitInfo:
    info = SplitInfo.of(split)
    assert info is not None
    return info
