"""The sample predictions that an entry stores for its page."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hand_bench.errors import HandBenchError
from hand_bench.evaluation.confusion import ConfusionMatrix
from hand_bench.evaluation.result import Result, compute_image_totals
from hand_bench.io.masks import read_mask
from hand_bench.schemas import get_schema
from leaderboard.submissions.entry import Entry
from leaderboard.submissions.ground_truth import BuiltInGroundTruth, find_ground_truth

# The fraction of pixels that may differ, since samples can come from a second run with other rounding.
_TOLERANCE = 0.002


def encode_sample(mask: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(mask).save(file, "PNG", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def read_samples(
    directory: Path, result: Result, prediction_schema: str | None, encoding: Any
) -> dict[str, str]:
    ground_truth = find_ground_truth(result)
    if ground_truth is None:
        raise HandBenchError(f"The site cannot show frames of {result.dataset}. Leave out --predictions.")
    schema = get_schema(prediction_schema or ground_truth.schema)
    masks = {
        sample_id: read_mask(directory / f"{sample_id}.png", schema, masks=encoding)
        for sample_id in ground_truth.shown
    }
    return {
        sample_id: encode_sample(schema.merge(mask, ground_truth.schema)) for sample_id, mask in masks.items()
    }


def decode_sample(entry: Entry, sample_id: str) -> np.ndarray:
    name = f"the sample {sample_id}"
    try:
        return read_mask(base64.b64decode(entry.samples[sample_id]), name=name, masks="ids")
    except ValueError as error:
        raise HandBenchError(f"{name} is not base64 ({error}).") from error


def check_samples(entry: Entry, ground_truth: BuiltInGroundTruth | None) -> None:
    if not entry.samples:
        return
    if ground_truth is None or entry.samples.keys() != ground_truth.shown.keys():
        raise HandBenchError("its samples are not the frames that this board shows. Submit it again.")
    matrix, counts = ConfusionMatrix(len(ground_truth.schema)), entry.result.image_counts
    for sample_id, (_, mask) in ground_truth.shown.items():
        name = f"the sample {sample_id}"
        actual = compute_image_totals(
            matrix.count(truth=mask, prediction=decode_sample(entry, sample_id), name=name)
        )
        if np.abs(actual - counts[ground_truth.ids.index(sample_id)]).sum() > _TOLERANCE * mask.size:
            raise HandBenchError(
                f"{name} is not the prediction that was scored. Give the directory and the "
                "--prediction-schema that `hand-bench score` was given."
            )
