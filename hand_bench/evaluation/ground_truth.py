"""The split that predictions are scored against."""

from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np

from hand_bench.data.groups import compute_frame_groups
from hand_bench.data.registry import DatasetOptions
from hand_bench.data.splits import SplitInfo, get_source_paths, read_column, resolve_split
from hand_bench.errors import HandBenchError, format_truncated_list
from hand_bench.evaluation.breakdown import ATTRIBUTES


@dataclass(frozen=True)
class GroundTruth:
    dataset: datasets.Dataset
    info: SplitInfo
    ids: list[str]
    model_labelled: bool
    sources: list[Any]
    """The paths that the split is read from."""

    def get_result_fields(self, shared_scene_count: int = 0) -> dict[str, Any]:
        """The fields of a result that describe its frames. Lists are in the order of the sorted ids."""
        order = sorted(range(len(self.ids)), key=self.ids.__getitem__)
        columns = {
            name: read_column(self.dataset, name) for name in ATTRIBUTES if name in self.dataset.features
        }
        groups = compute_frame_groups(self.dataset)
        return {
            "model_labelled_truth": self.model_labelled,
            "leaked_samples": min(max(shared_scene_count, self.info.shared_scene_count), len(order)),
            "groups": np.unique(groups, return_inverse=True)[1][order].tolist(),
            "attributes": {
                name: ["not stated" if values[index] is None else str(values[index]) for index in order]
                for name, values in columns.items()
            },
        }


def load_ground_truth(
    dataset: str | datasets.Dataset, split: str, options: DatasetOptions, allow_model_labelled: bool = False
) -> GroundTruth:
    """A split, which is rejected if a model drew some of its masks and nobody has checked them."""
    dataset, info = resolve_split(dataset, split, options)
    ids = [str(value) for value in read_column(dataset, "id")]
    unchecked = []
    if "model_labelled" in dataset.features:
        marks = read_column(dataset, "model_labelled")
        unchecked = [sample_id for sample_id, marked in zip(ids, marks, strict=True) if marked]
    if unchecked and not allow_model_labelled:
        raise HandBenchError(
            f"{len(unchecked):,} of these frames are still marked as model-labelled "
            f"({format_truncated_list(unchecked, 3)}), "
            "so they are a model's prediction, not ground truth. Correct them and untick the mark in "
            "labelme, or pass --allow-model-labelled."
        )
    return GroundTruth(dataset, info, ids, bool(unchecked), get_source_paths(dataset, options))
