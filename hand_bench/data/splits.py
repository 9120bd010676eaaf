"""A split as a `datasets.Dataset`: resolving it, caching its table and reading its samples."""

import contextlib
import functools
import itertools
import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import datasets
import numpy as np
import pyarrow as pa
from PIL import Image

from hand_bench.data.locations import encode_png
from hand_bench.data.registry import DatasetOptions, Request, get_dataset_entry, load, load_splits
from hand_bench.data.sample import Row, Sample
from hand_bench.data.split_info import SplitInfo, read_column
from hand_bench.errors import HandBenchError
from hand_bench.io.files import StrPath, compute_sha256, get_cache_directory, lock_path, write_atomically
from hand_bench.io.masks import MaskReading, as_ids, encode_mask, parse_mask_reading
from hand_bench.runtime.threads import thread_map
from hand_bench.schemas import Schema, get_schema

if sys.platform != "win32":
    import fcntl

_TABLE_FILE = "table.arrow"


def schema_of(dataset: str | datasets.Dataset | datasets.DatasetDict) -> Schema:
    """Return the schema of a dataset's masks, whose `names` are the class names by id.

    Args:
        dataset: What `hand_bench.load` returned, also after `map` or `filter`, or a dataset's name.

    Example:
        >>> hand_bench.schema_of(hand_bench.load("synth-finger", split="test")).names[2]
        'left_thumb'
    """
    if isinstance(dataset, str):
        if own := get_dataset_entry(dataset).schema:
            return get_schema(own)
        dataset = load(dataset)
    if isinstance(dataset, datasets.DatasetDict):
        dataset = next(iter(dataset.values()), None)
    info = SplitInfo.of(dataset) if isinstance(dataset, datasets.Dataset) else None
    if info is None:
        raise HandBenchError("This is not a dataset from hand_bench.load, so its schema is not known.")
    return info.schema


def resolve_split(
    dataset: str | datasets.Dataset, split: str, options: DatasetOptions
) -> tuple[datasets.Dataset, SplitInfo]:
    """Return a split, given by its dataset's name, or as an object with `id`, `image` and `mask` columns."""
    if isinstance(dataset, str):
        dataset = load_splits(dataset, split, options)[str(split)]
    if not isinstance(dataset, datasets.Dataset):
        raise HandBenchError("Give a dataset's name or one split of it, such as load(name, split='test').")
    has_images = all(isinstance(dataset.features.get(key), datasets.Image) for key in ("image", "mask"))
    if "id" not in dataset.features or not has_images:
        raise HandBenchError("The dataset needs an `id` column, and `image` and `mask` as datasets.Image.")
    info, schema = SplitInfo.of(dataset), options.schema
    if info is None:
        if schema is None:
            raise HandBenchError("This dataset is not from hand_bench.load, so give its schema=.")
        info = SplitInfo("custom", 1, str(dataset.split or split), get_schema(schema), len(dataset))
        if not has_transform(dataset):
            dataset = _convert_masks_to_ids(dataset, info.schema, parse_mask_reading(options.masks))
        elif options.masks not in (None, "ids"):
            raise HandBenchError(f"masks={options.masks!r} cannot follow a transform, which must return ids.")
    elif schema is not None and get_schema(schema) != info.schema:
        raise HandBenchError(
            f"This dataset was loaded with schema {info.schema.name!r}. Pass schema= to load."
        )
    return dataset, info


def select_as_split(
    dataset: datasets.Dataset, info: SplitInfo, indices: Sequence[int], split: str
) -> datasets.Dataset:
    """Return these samples as a complete split named `split`, with the same transform."""
    subset = dataset.select(indices, keep_in_memory=True)
    subset.info.description = replace(info, split=split, size=len(subset)).to_description()
    return subset


def get_source_paths(dataset: str | datasets.Dataset, options: DatasetOptions) -> list[StrPath]:
    """Return the files and directories that a dataset is read from, as `sources` for `check_outputs`."""
    if isinstance(dataset, str):
        request = Request.of(dataset, None, options)
        return [path for path in (request.root, *request.option_files) if path]
    info = SplitInfo.of(dataset) if isinstance(dataset, datasets.Dataset) else None
    return [info.root] if info and info.root else []


def _convert_masks_to_ids(
    dataset: datasets.Dataset, schema: Schema, masks: MaskReading | None
) -> datasets.Dataset:
    """Convert the masks of a dataset from another source to ids, as `load` does."""

    def convert_mask(sample: Sample) -> Row:
        ids = sample.mask(schema, masks)
        # A file that already holds its ids is kept, since a stopped run has hashed the files.
        with contextlib.suppress(HandBenchError):
            if np.array_equal(sample.mask(), ids):
                return sample.row["mask"]
        return {"bytes": encode_mask(ids), "path": None}

    cells = list(thread_map(convert_mask, iterate_samples(dataset.select_columns(["id", "mask"]))))
    if cells == read_column(dataset, "mask"):
        return dataset
    dataset = dataset.with_format(None).remove_columns("mask")
    return dataset.add_column("mask", cells, feature=datasets.Image())


def make_row(sample_id: str, image: str | bytes, mask: str | np.ndarray, **extra: Any) -> Row:
    """Build a table row. A str is a location; `image` may also be a file's bytes, and `mask` its ids."""

    def make_cell(source: str | bytes) -> Row:
        return {"bytes": None, "path": None, "bytes" if isinstance(source, bytes) else "path": source}

    stored_mask = mask if isinstance(mask, str) else encode_mask(mask, filtered=False)
    return {"id": sample_id, "image": make_cell(image), "mask": make_cell(stored_mask), **extra}


def load_cached_split(
    info: SplitInfo,
    *,
    source: str,
    versions: Iterable[str],
    rows: Callable[[], Iterable[Row]],
    columns: Mapping[str, Any] | None = None,
) -> datasets.Dataset:
    """Return the split made of `rows()`, which is called only if no table has these `versions`.

    `source` distinguishes copies of one dataset. `columns` are the features beyond id, image and mask.
    """
    base = {"id": datasets.Value("string"), "image": datasets.Image(mode="RGB"), "mask": datasets.Image()}
    features = datasets.Features({**base, **(columns or {})})
    source_key = _hash_key([info.dataset, info.split, info.schema.name, source])
    directory = get_cache_directory() / "datasets" / source_key
    # Each table has its own directory, which also receives the caches that are derived from it.
    path = directory / _hash_key([info.to_description(), *features, *versions]) / _TABLE_FILE
    if not path.exists():
        with lock_path(directory / "split", wait=True):
            if not path.exists():
                _remove_unused_tables(directory)
                with (
                    write_atomically(path) as temporary,
                    pa.ipc.new_stream(temporary, features.arrow_schema) as writer,
                ):
                    for batch in itertools.batched(rows(), 64):
                        writer.write_batch(pa.RecordBatch.from_pylist(list(batch), features.arrow_schema))
    _lock_table(path)
    described = datasets.DatasetInfo(description=info.to_description(), features=features)
    return datasets.Dataset.from_file(str(path), info=described, split=datasets.NamedSplit(info.split))


@functools.lru_cache(maxsize=256)
def _lock_table(path: Path) -> IO[bytes]:
    """Mark a table as in use while this process lives, since its loader workers reopen it by path."""
    file = path.open("rb")
    if sys.platform != "win32":  # where an open file cannot be removed
        fcntl.flock(file, fcntl.LOCK_SH)
    return file


def _remove_unused_tables(directory: Path) -> None:
    for path in [child / _TABLE_FILE for child in directory.iterdir() if child.is_dir()]:
        with contextlib.suppress(OSError):
            if sys.platform != "win32" and path.exists():
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink(missing_ok=True)
            shutil.rmtree(path.parent)


def _hash_key(parts: Iterable[str]) -> str:
    return compute_sha256(json.dumps(list(parts)).encode())[:20]


def has_transform(dataset: datasets.Dataset) -> bool:
    """Return whether `with_transform` or `set_transform` may change the stored images and masks."""
    return dataset.format["type"] == "custom"


class SampleReader:
    """Random access to a dataset's samples, as `dataset[index]` gives them. It can be pickled."""

    def __init__(self, dataset: datasets.Dataset) -> None:
        self._table = dataset.with_format("arrow")
        self._transformed = dataset if has_transform(dataset) else None

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> Sample:
        [row] = self._table[index].to_pylist()
        if self._transformed is not None:
            output = self._transformed[index]
            row |= {column: _encode_output(output, column, row["id"]) for column in ("image", "mask")}
        return Sample(row)


def iterate_samples(dataset: datasets.Dataset) -> Iterator[Sample]:
    """Yield every sample as `dataset[index]` gives it, so with the dataset's transform applied."""
    if has_transform(dataset):
        yield from map(SampleReader(dataset).__getitem__, range(len(dataset)))
        return
    for table in dataset.with_format("arrow").iter(64):
        yield from map(Sample, table.to_pylist())


def _encode_output(output: Row, column: str, sample_id: str) -> Row:
    """Encode the `image` or `mask` that a transform returned: a PIL image, an array or a tensor."""
    name = f"The transformed {column} of {sample_id}"
    if column not in output:
        raise HandBenchError(f"The dataset's transform must return {column!r}, but returned {list(output)}.")
    value = output[column]
    if column == "mask":
        ids = np.asarray(value)
        return {"bytes": encode_mask(as_ids(ids[0] if ids.shape[:-2] == (1,) else ids, name)), "path": None}
    if not isinstance(value, Image.Image):
        pixels = np.asarray(value)
        is_channels_last = isinstance(value, np.ndarray) and pixels.shape[2:] == (3,)
        if pixels.ndim == 3 and len(pixels) in (1, 3) and not is_channels_last:
            pixels = np.broadcast_to(pixels, (3, *pixels.shape[1:])).transpose(1, 2, 0)
        if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:
            pixels = (pixels * 255).round().astype(np.uint8)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
            raise HandBenchError(
                f"{name} is {pixels.dtype} with shape {pixels.shape}. Return RGB as a PIL image, as uint8, "
                "or as floats from 0 to 1; the model applies its own normalisation."
            )
        value = Image.fromarray(pixels)
    return {"bytes": encode_png(value.convert("RGB"), compression=0), "path": None}


def hash_image_file(image_bytes: bytes) -> str:
    """Return a hash that identifies an image file under any dataset name, schema or id."""
    return compute_sha256(image_bytes)[:16]


def hash_mask_file(sample: Sample) -> str:
    """Return a mask file's hash. A table's mask is hashed with row filters, as in stored runs."""
    ids, data = sample.mask(), sample.mask_bytes()
    return hash_image_file(encode_mask(ids) if data == encode_mask(ids, filtered=False) else data)


def check_same_size(image: Image.Image, mask: np.ndarray, name: object) -> None:
    if (image.height, image.width) != mask.shape:
        raise HandBenchError(
            f"{name}: the mask is {mask.shape[1]}x{mask.shape[0]}, but the image is "
            f"{image.width}x{image.height}. They must be the same size."
        )
