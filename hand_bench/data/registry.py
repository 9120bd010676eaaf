"""The dataset registry, the options of a load, and `load`."""

import importlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from hand_bench.data.prepared_settings import RootSettings, load_prepared_settings
from hand_bench.data.sample_ids import SPLIT_NAMES
from hand_bench.errors import HandBenchError, make_unknown_name_error
from hand_bench.io.files import StrPath
from hand_bench.io.masks import MaskReading, parse_mask_reading
from hand_bench.schemas import SCHEMAS, Schema, SchemaLike, get_schema

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

HUB_PREFIX = "hf://datasets/"


@dataclass(frozen=True, kw_only=True)
class DatasetEntry:
    """What the rest of the project may ask about a dataset without loading it."""

    family: str
    """Entries of one family are made of the same frames, so one prepared copy serves them all."""
    loader: str
    """The module with `load_splits(request)`. It is imported on first use."""
    title: str
    description: str
    how_to_get: str
    schema: str | None = None
    splits: Mapping[str, int | None] = field(default_factory=dict)
    """Each split's size, or None if that depends on the copy. Empty if the copy decides the splits."""
    version: int = 1
    photographs: bool | None = None
    """False for rendered frames, and None for a user's own data."""
    at_points: bool = False
    """Its masks label only a few pixels, so its scores are not comparable with scores on full masks."""
    built_in: bool = False
    """Our renderer generates it, and its test split ships in the package."""
    takes_root: bool = True
    takes_hub_root: bool = False
    """A Hub repository may be given as its root."""
    download: bool = False
    """Its loader has `download(splits, url, target)`."""
    terms: str | None = None
    """What a user must accept before the download."""
    redistributable: bool = True

    @property
    def benchmark(self) -> bool:
        """Whether everyone has the same frames under this name, unlike a user's own data."""
        return bool(self.splits)

    def import_loader(self) -> Any:
        return importlib.import_module(f"hand_bench.data.{self.loader}")


_SYNTH = DatasetEntry(
    family="synth",
    loader="builtin.synth",
    title="Rendered hands",
    description="People drawn by hand-bench's own renderer, with exact masks.",
    how_to_get="built in",
    splits={"train": 10_000, "val": 300, "test": 300},
    photographs=False,
    built_in=True,
    takes_root=False,
)
_RHD = DatasetEntry(
    family="rhd",
    loader="builtin.rhd",
    title="Rendered Hand Pose Dataset (RHD)",
    description="Rendered characters before photographed backgrounds, by Zimmermann and Brox.",
    how_to_get="hand-bench prepare rhd-finger --download",
    splits={"train": 41_258, "test": 2_728},
    photographs=False,
    download=True,
    terms=(
        "RHD is for research only: commercial use is prohibited, and it comes without warranty.\n"
        "If you use it you must cite Zimmermann and Brox, 'Learning to Estimate 3D Hand Pose from\n"
        "Single RGB Images', ICCV 2017. Its terms grant no right to redistribute it."
    ),
    redistributable=False,
)
_IPN = DatasetEntry(
    family="ipn",
    loader="builtin.ipn",
    title="IPN-Finger",
    description="Webcam frames of IPN-Hand (Benitez-Garcia et al.) with finger masks by FingerSeg's authors.",
    how_to_get="hand-bench prepare ipn-finger SOURCE",
    schema="finger",
    splits={"train": 1700, "test": 300},
    photographs=True,
    takes_hub_root=True,
)
_HUB = DatasetEntry(
    family="hub",
    loader="hub.load",
    title="A Hub dataset",
    description="A repository on the Hugging Face Hub.",
    how_to_get="it is fetched when it is first loaded",
    takes_root=False,
)

DATASETS = {
    **{f"synth-{schema}": replace(_SYNTH, schema=schema) for schema in ("finger", "parsing")},
    **{
        f"rhd-{schema}": replace(
            _RHD, schema=schema, how_to_get=f"hand-bench prepare rhd-{schema} --download"
        )
        for schema in ("parsing", "finger", "sides")
    },
    "ipn-finger": _IPN,
    "ipn-finger-subjects": replace(_IPN, title="IPN-Finger by subject", splits={"train": None, "test": None}),
    "ti1k": DatasetEntry(
        family="ti1k",
        loader="builtin.ti1k",
        title="TI1K",
        description=(
            "First-person photographs with thumb and index fingertips marked by Alam and Rahman. "
            "It has few scenes and only pinching poses."
        ),
        how_to_get="hand-bench prepare ti1k --download",
        schema="sideless",
        splits={"train": 900, "test": 100},
        photographs=True,
        at_points=True,
        download=True,
    ),
    "vera-hand": DatasetEntry(
        family="vera",
        loader="builtin.vera",
        title="VERA-Hand",
        description="Webcam frames of IPN-Hand with joints and sides that FingerSeg's authors verified.",
        how_to_get="hand-bench prepare vera-hand DIRECTORY",
        schema="sided",
        splits={"test": 10_768},
        photographs=True,
        at_points=True,
    ),
    "ge-real": DatasetEntry(
        family="ge",
        loader="builtin.ge",
        title="Ge et al.'s real-world test set",
        description=(
            "Photographs of one left hand in one place, by Ge et al. The labels are derived from their 3D "
            "joints, and cover the cores of all five fingers, folded ones too."
        ),
        how_to_get="hand-bench prepare ge-real --download",
        schema="sideless",
        splits={"test": 583},
        photographs=True,
        at_points=True,
        download=True,
        terms=(
            "Snap Inc. licenses this set for non-commercial research and education only. If you use it,\n"
            "cite Ge et al., '3D Hand Shape and Pose Estimation from a Single RGB Image', CVPR 2019."
        ),
        redistributable=False,
    ),
    "folder": DatasetEntry(
        family="folder",
        loader="custom.build_splits",
        title="Your own data",
        description="LabelMe or COCO files, or images with masks, in a directory or a zip.",
        how_to_get="your own files, with --root and --schema",
    ),
}


def list_datasets() -> list[str]:
    """Return the names that `load` takes, besides `hf://datasets/user/repo`.

    Example:
        "synth-finger" in hand_bench.list_datasets()
    """
    return list(DATASETS)


def get_dataset_name(name: str) -> str:
    """Return a dataset's name as registered. `name` may have any case, and `_` or a space for `-`."""
    if name.startswith(HUB_PREFIX):
        return name
    if (normalised := re.sub("[ _]", "-", name.lower())) in DATASETS:
        return normalised
    error = make_unknown_name_error("dataset", normalised, [*DATASETS, f"{HUB_PREFIX}user/repo"])
    if os.path.exists(name):  # noqa: PTH110  Path.exists raises for a name that is too long
        raise HandBenchError(
            f"{error} For your own files, give the dataset 'folder' and --root {name} (root=)."
        )
    raise error


def get_dataset_entry(name: str) -> DatasetEntry:
    return DATASETS.get(get_dataset_name(name), _HUB)


class DatasetKeywords(TypedDict, total=False):
    """The options of `load`, for a public function's `**options: Unpack[DatasetKeywords]`."""

    root: StrPath | None
    schema: SchemaLike | None
    partial: bool
    labels: Mapping[str, str] | StrPath | None
    masks: str | None
    default_split: bool


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """The keyword arguments of `load`, as one object to pass on below the public functions."""

    root: StrPath | None = None
    schema: SchemaLike | None = None
    partial: bool = False
    labels: Mapping[str, str] | StrPath | None = None
    masks: str | None = None
    default_split: bool = False


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a loader is asked for: the caller's options, completed from the registry and from `prepare`."""

    name: str
    entry: DatasetEntry
    split: str | None
    """None asks for every split."""
    root: str | None
    """An absolute path, or a Hub address."""
    schema: Schema | None
    partial: bool
    labels: Mapping[str, str] | StrPath | None
    masks: MaskReading | None
    default_split: bool
    settings: RootSettings
    """What `root` was prepared with."""
    option_files: Sequence[str]
    """The absolute paths of the schema and the label mapping, if they are given as files."""
    warnings: list[str] = field(default_factory=list)
    """The loader appends what `prepare` should report about the copy."""

    @classmethod
    def of(cls, name: str, split: str | None, options: DatasetOptions) -> "Request":
        name = get_dataset_name(name)
        entry, prepared = get_dataset_entry(name), load_prepared_settings()
        split = split and _normalise_split_name(split, entry)
        if split is not None and entry.splits and split not in entry.splits:
            raise make_unknown_name_error(f"{name} split", split, entry.splits)
        if options.root is None:
            root = prepared.roots.get(entry.family)
        elif not entry.takes_root:
            raise HandBenchError(f"{name} takes no root. For your own files, the dataset's name is 'folder'.")
        elif not (root := str(options.root)).startswith(HUB_PREFIX):
            root = str(Path(root).expanduser().resolve())
        elif not entry.takes_hub_root:
            raise HandBenchError(f"{root} is a dataset's name by itself. Give it in place of {name}.")
        schema, settings = options.schema or entry.schema, prepared.get_root_settings(root)
        paths = [each for each in (options.schema, options.labels) if isinstance(each, str | os.PathLike)]
        return cls(
            name=name,
            entry=entry,
            split=split,
            root=root,
            schema=get_schema(schema) if schema else None,
            partial=options.partial,
            labels=settings.labels if options.labels is None else options.labels,
            masks=parse_mask_reading(options.masks) or settings.masks,
            default_split=options.default_split or settings.default_split,
            settings=settings,
            option_files=[str(Path(path).expanduser().resolve()) for path in paths if path not in SCHEMAS],
        )

    @property
    def split_names(self) -> list[str]:
        return [self.split] if self.split else list(self.entry.splits)

    @property
    def target_schema(self) -> Schema:
        """`schema`, for the loaders of datasets that have one in the registry."""
        assert self.schema is not None
        return self.schema


def _normalise_split_name(split: str, entry: DatasetEntry) -> str:
    """Return `val` for `validation`, and so on. A Hub repository's other names keep their case."""
    return SPLIT_NAMES.get(split.lower(), split if entry is _HUB else split.lower())


def load_splits(name: str, split: str | None, options: DatasetOptions) -> dict[str, "Dataset"]:
    """Return every split by name if `split` is None, or else `{split: the samples that it selects}`."""
    entry = get_dataset_entry(name)
    loader = entry.import_loader()
    if split is None:
        return loader.load_splits(Request.of(name, None, options))
    from hand_bench.data.split_info import ALL, apply_split_spec

    spec = "+".join(entry.splits) if entry.splits and str(split) == ALL else str(split).replace(" ", "")
    terms = [term.partition("[") for term in spec.split("+")]
    if not all(term[0] for term in terms):
        raise HandBenchError(
            f"split={split!r} is not valid. Write it as 'train', 'train[:10%]' or 'train+val'."
        )
    names = [_normalise_split_name(term[0], entry) for term in terms]
    splits = {
        each: loader.load_splits(Request.of(name, each, options))[each] for each in dict.fromkeys(names)
    }
    spec = "+".join(each + bracket + rest for each, (_, bracket, rest) in zip(names, terms, strict=True))
    return {str(split): splits[spec] if spec in splits else apply_split_spec(splits, spec)}


@overload
def load(name: str, split: str, **options: Any) -> "Dataset": ...
@overload
def load(name: str, split: list[str] | tuple[str, ...], **options: Any) -> list["Dataset"]: ...
@overload
def load(name: str, split: None = None, **options: Any) -> "DatasetDict": ...
def load(name: str, split: Any = None, **options: Unpack[DatasetKeywords]) -> Any:  # type: ignore[misc]
    """Load one split of a dataset, or all of them. A sample has an `id`, an `image` and a `mask`.

    Args:
        name: A name from `list_datasets()` in any case, or `hf://datasets/user/repo`.
        split: As in `datasets.load_dataset`: `"test"`, `"train[:10%]"`, `"train+val"`, or a list or dict
            of these. Without it, the result is a `DatasetDict` of every split.
        root: The dataset's directory or zip, if `hand-bench prepare` has not been run on it.
        schema: The classes of your own data, or a coarser schema to merge a dataset's classes into.
        partial: Accept a copy that lacks samples.
        labels: A mapping from annotation labels to class names, or a JSON file of one.
        masks: How to read mask files that are ambiguous: "ids", "colours" or "binary".
        default_split: Use the default split although the directory has data files that are not read.

    Example:
        >>> test = hand_bench.load("synth-finger", split="test")
        >>> test[0]["image"].size
        (320, 320)
    """
    from datasets import DatasetDict

    if isinstance(split, list | tuple):
        return [load(name, each, **options) for each in split]
    if isinstance(split, Mapping):
        return DatasetDict({key: load(name, each, **options) for key, each in split.items()})
    splits = load_splits(name, split, DatasetOptions(**options))
    return DatasetDict(splits) if split is None else splits[str(split)]
