"""Validating a copy of a dataset, and saving its options so that `load` needs no root."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import datasets
import numpy as np

from hand_bench.data.labelme.labels import read_label_map
from hand_bench.data.prepared_settings import RootSettings, save_prepared_settings
from hand_bench.data.registry import DatasetOptions, Request
from hand_bench.data.split_info import SplitInfo
from hand_bench.data.splits import iterate_samples, read_column
from hand_bench.errors import HandBenchError, format_truncated_list
from hand_bench.io.files import get_cache_directory
from hand_bench.schemas import IGNORE, Schema


@dataclass(frozen=True)
class Prepared:
    request: Request
    schema: Schema
    splits: dict[str, datasets.Dataset]


def download_dataset(name: str, split: str | None, url: str | None) -> Path:
    """Fetch one split or all of them, from the publisher or from `url`. Return the copy's directory."""
    request = Request.of(name, split, DatasetOptions())
    target = get_cache_directory() / "downloads" / request.entry.family
    request.entry.import_loader().download(request.split_names, url, target)
    return target


def prepare_dataset(name: str, split: str | None, options: DatasetOptions) -> Prepared:
    """Validate a whole copy, by default the one prepared last, and save its options."""
    if options.root is not None:  # the files may have been corrected since an earlier mapping
        options = replace(options, labels=options.labels or {})
    request = Request.of(name, split, options)
    settings = RootSettings(
        # A schema that is given here states anew what the files hold.
        classes=None if options.schema else request.settings.classes,
        masks=request.masks,
        labels=read_label_map(request.labels) or None,
        default_split=request.default_split,
        split_by_names=request.settings.split_by_names and not options.default_split,
    )
    request = replace(request, settings=settings)
    splits = request.entry.import_loader().load_splits(request)
    info = SplitInfo.of(next(iter(splits.values())))
    assert info is not None
    if not info.at_points:
        request.warnings.extend(_find_absent_classes(splits, info.schema) + _count_model_labelled(splits))
    try:
        info.schema.check_has_hands()
    except HandBenchError as error:
        request.warnings.append(f"{error} Until then there is no hand mIoU, and no hands are listed.")
    if request.root is not None:
        settings.classes = None if request.entry.schema else info.schema.to_json()
        save_prepared_settings(request.entry.family, request.root, settings)
    return Prepared(request, info.schema, splits)


def _find_absent_classes(splits: Mapping[str, datasets.Dataset], schema: Schema) -> list[str]:
    seen = np.zeros(256, bool)
    for dataset in splits.values():
        for sample in iterate_samples(dataset.select_columns(["id", "mask"])):
            mask = sample.mask().ravel()
            seen[mask[0]] = seen[mask[1:][mask[1:] != mask[:-1]]] = True  # a run's first pixel is enough
            if seen[: len(schema)].all():
                return []
    unseen = [name for i, name in enumerate(schema.names) if not seen[i]]
    only_ignored = seen[IGNORE] and not seen[1:IGNORE].any()
    hint = " The masks hold only 0 and 255, which means 'ignore'. For hands in white, pass --masks binary."
    return [f"No frame has {format_truncated_list(unseen, 14)}.{hint if only_ignored else ''}"]


def _count_model_labelled(splits: Mapping[str, datasets.Dataset]) -> list[str]:
    counts = {
        split: sum(map(bool, read_column(dataset, "model_labelled")))
        for split, dataset in splits.items()
        if "model_labelled" in dataset.features
    }
    marked = " and ".join(f"{count:,} in {split}" for split, count in counts.items() if count)
    hint = "They can be trained on, but are rejected as ground truth until the flag is unticked in labelme."
    return [f"Frames still marked as model-labelled: {marked}. {hint}"] if marked else []
