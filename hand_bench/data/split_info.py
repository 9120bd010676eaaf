"""The metadata that a loaded split carries, and slicing and concatenating splits."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import datasets

from hand_bench.errors import HandBenchError
from hand_bench.schemas import Schema, get_schema

FORMAT = 1
ALL = "all"
"""The name of the split that has every frame."""


@dataclass(frozen=True)
class SplitInfo:
    """Kept as JSON in `dataset.info.description`, so that it survives `map`, `filter` and saving."""

    dataset: str
    version: int
    split: str
    """Such as `test`, or `train+val` for a concatenation."""
    schema: Schema
    size: int
    """The number of samples in a complete copy."""
    at_points: bool = False
    """Whether the masks label only a few pixels each, and ignore the rest."""
    shared_scene_count: int = 0
    """The number of its frames whose frame group also has frames in another of the user's own splits."""
    root: str | None = None
    """The directory or zip that it was read from."""

    def describe(self, dataset: datasets.Dataset) -> datasets.Dataset:
        """Return a shallow copy of `dataset` that carries this metadata."""
        info = datasets.DatasetInfo(description=self.to_description(), features=dataset.features)
        split = datasets.NamedSplit(self.split.replace("+", "."))
        described = datasets.concatenate_datasets([dataset.with_format(None)], info=info, split=split)
        described.info.description = info.description  # an empty dataset is returned as it is
        return described

    def to_description(self) -> str:
        return json.dumps({"format": FORMAT, **vars(self), "schema": self.schema.to_json()})

    @classmethod
    def of(cls, dataset: datasets.Dataset) -> "SplitInfo | None":
        """Return what `hand_bench.load` recorded, or None for a dataset from another source."""
        try:
            fields = json.loads(dataset.info.description)
        except ValueError:
            return None
        if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
            return None
        return cls(**{**fields, "schema": get_schema(fields["schema"])})


def read_column(dataset: datasets.Dataset, name: str) -> list[Any]:
    """Return one column's stored values, whatever format or transform the dataset has."""
    return dataset.with_format("arrow", [name])[:][name].to_pylist()


def make_ids_unique(dataset: datasets.Dataset, splits: Sequence[str | None]) -> datasets.Dataset:
    """Prefix each id with its sample's split if ids repeat, as when every split numbers its frames from 0."""
    ids = read_column(dataset, "id")
    if len(set(ids)) == len(ids):
        return dataset
    ids = [f"{split}/{name}" if split else name for split, name in zip(splits, ids, strict=True)]
    return dataset.remove_columns("id").add_column("id", ids).select_columns(dataset.column_names)


def apply_split_spec(splits: Mapping[str, datasets.Dataset], spec: str) -> datasets.Dataset:
    """Return the samples that `spec` selects from `splits`, in `datasets`' syntax: `train[:10%]+val`."""
    try:
        ranges = datasets.ReadInstruction.from_spec(spec).to_absolute({n: len(s) for n, s in splits.items()})
    except (ValueError, AssertionError) as error:
        raise HandBenchError(f"split={spec!r} is not valid: {error}") from error
    parts = [
        splits[each.splitname].select(range(each.from_, each.to)) for each in ranges if each.to > each.from_
    ]
    if not parts:
        raise HandBenchError(f"split={spec!r} selects no samples.")
    infos = [info for info in map(SplitInfo.of, splits.values()) if info]
    joined = datasets.concatenate_datasets(parts)
    joined = make_ids_unique(joined, [each.splitname for each in ranges for _ in range(each.from_, each.to)])
    return replace(infos[0], split="+".join(splits), size=sum(info.size for info in infos)).describe(joined)
