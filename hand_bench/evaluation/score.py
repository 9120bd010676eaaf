"""Scoring a directory of PNG predictions, from any framework."""

import math
import unicodedata
from pathlib import Path
from typing import Unpack, cast

import datasets
import numpy as np

from hand_bench.data.registry import DatasetKeywords, DatasetOptions
from hand_bench.data.splits import Sample, iterate_samples
from hand_bench.errors import HandBenchError, format_truncated_list
from hand_bench.evaluation.accumulator import MetricAccumulator, SampleCounts
from hand_bench.evaluation.confusion import ConfusionMatrix
from hand_bench.evaluation.ground_truth import GroundTruth, load_ground_truth
from hand_bench.evaluation.result import Result
from hand_bench.io.files import StrPath, list_files
from hand_bench.io.masks import MaskReading, has_images_and_masks, read_mask
from hand_bench.runtime.terminal import track_progress
from hand_bench.runtime.threads import thread_map
from hand_bench.schemas import IGNORE, SCHEMA_FILE, SCHEMAS, Schema, SchemaLike, get_schema


def score(
    predictions: StrPath,
    dataset: str | datasets.Dataset,
    *,
    split: str = "test",
    prediction_schema: SchemaLike | None = None,
    prediction_masks: str | None = None,
    params: int | None = None,
    gflops: float | None = None,
    boundary: bool = False,
    allow_model_labelled: bool = False,
    **dataset_options: Unpack[DatasetKeywords],
) -> Result:
    """Score a directory of PNG predictions on one split of a dataset.

    Args:
        predictions: A directory that holds `<id>.png` for each sample, and no other PNG file.
        dataset: A dataset's name, or one split from `hand_bench.load`.
        split, dataset_options: Passed to `hand_bench.load` with a dataset's name, such as `root=`.
        prediction_schema: The classes of the predictions, if they are finer than the ground truth's.
        prediction_masks: How all the prediction files store their classes: "ids", "colours" or "binary".
            Without it, a file that can be read in two ways is rejected.
        params: The model's number of parameters, which is recorded as self-reported.
        gflops: Its 10^9 multiply-adds at 480x640, which are recorded as self-reported.
        boundary: Also compute Boundary IoU, which takes longer.
        allow_model_labelled: Accept masks that a model drew and nobody checked, and mark the result.

    Example:
        result = hand_bench.score("predictions", "synth-finger")
    """
    for name, value in (("params", params), ("gflops", gflops)):
        if value is not None and not (math.isfinite(value) and 0 <= value < 2**53):
            raise HandBenchError(f"{name} must be a number from 0 up, not {value}.")
    directory = Path(predictions).expanduser()
    if not directory.is_dir():
        raise HandBenchError(
            f"{directory} is not a directory. Give the one that holds each sample's <id>.png."
        )
    ground_truth = load_ground_truth(dataset, split, DatasetOptions(**dataset_options), allow_model_labelled)
    target = ground_truth.info.schema
    schema_file = directory.resolve().parent / SCHEMA_FILE
    if prediction_schema is None and directory.resolve().name == "masks" and schema_file.is_file():
        prediction_schema = schema_file  # from `hand-bench predict`
    source = target if prediction_schema is None else get_schema(prediction_schema)
    merge = None if source == target else source.merge_table(target)
    files = _match_files(directory, ground_truth)
    accumulator = MetricAccumulator(ground_truth.info, boundary)

    def count_sample(sample: Sample) -> SampleCounts:
        path, mask = files[sample.id], sample.mask()
        prediction = _read_prediction(path, source, prediction_masks)
        if prediction.shape != mask.shape:
            raise HandBenchError(
                f"{path} is {prediction.shape[1]}x{prediction.shape[0]}, but its ground truth is "
                f"{mask.shape[1]}x{mask.shape[0]}. Resize the logits to that size before the argmax."
            )
        if prediction.max() >= len(source):
            _check_known_ids(prediction[(mask != IGNORE) | (prediction != IGNORE)], path, source, target)
        return accumulator.count(sample.id, mask, prediction if merge is None else merge[prediction], path)

    all_counts = thread_map(count_sample, iterate_samples(ground_truth.dataset), chunk=16)
    for counts in track_progress(all_counts, "Scoring", len(files)):
        accumulator.add(counts)
    if prediction_schema is None:
        _check_not_other_schema(accumulator.matrix, target, directory)
    return accumulator.make_result(
        params=params,
        gflops=gflops,
        self_reported_cost=params is not None or gflops is not None,
        **ground_truth.get_result_fields(),
    )


def _read_prediction(path: Path, schema: Schema, masks: str | None) -> np.ndarray:
    try:
        return read_mask(path, schema, masks=cast(MaskReading | None, masks))  # it checks the name
    except HandBenchError as error:
        # The reader's hint names `--masks`, which here would change how the truth is read.
        hint = (
            str(error).replace(" --masks ", " --prediction-masks ").replace("(masks=", "(prediction_masks=")
        )
        raise HandBenchError(hint) from error


def _match_files(directory: Path, ground_truth: GroundTruth) -> dict[str, Path]:
    ids = ground_truth.ids
    found: dict[str, Path] = {}
    for path in list_files(directory, (".png",), recursive=any("/" in sample_id for sample_id in ids)):
        key = _normalise_name(path.relative_to(directory).with_suffix("").as_posix())
        if found.setdefault(key, path) != path:
            raise HandBenchError(f"{path} and {found[key]} are for the same sample. Remove one.")
    split_name = f"the {ground_truth.info.split} split of {ground_truth.info.dataset}"
    missing = [f"{sample_id}.png" for sample_id in ids if _normalise_name(sample_id) not in found]
    extra = sorted(found[key].name for key in found.keys() - set(map(_normalise_name, ids)))
    if missing:
        hint = f" It holds {format_truncated_list(extra, 3)} instead." if extra else ""
        if not found and has_images_and_masks(directory):
            hint = " It is laid out as a dataset, so its masks are probably the ground truth."
        elif not found and (directory / "masks").is_dir():
            hint = f" Did you mean {directory / 'masks'}?"
        raise HandBenchError(
            f"{directory} lacks {len(missing):,} of the {len(ids):,} predictions for {split_name}: "
            f"{format_truncated_list(missing, 3)}.{hint} Write one <id>.png for each sample."
        )
    if extra:
        raise HandBenchError(
            f"{directory} holds predictions that are not in {split_name}: {format_truncated_list(extra, 3)}. "
            "Check --split, or move them away."
        )
    return {sample_id: found[_normalise_name(sample_id)] for sample_id in ids}


def _normalise_name(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents decomposed


def _check_known_ids(ids: np.ndarray, path: Path, source: Schema, target: Schema) -> None:
    highest = int(ids.max(initial=0))
    if highest < len(source):
        return
    fitting = [other.name for other in SCHEMAS.values() if highest < len(other)]
    usable = [name for name in fitting if SCHEMAS[name].merges_to(target)]
    hint = "Save class ids, not brightness or an 'ignore' value."
    if usable:
        hint = f"If its ids are those of {' or '.join(map(repr, usable))}, say so with --prediction-schema."
    elif fitting:
        hint = f"Its ids fit {' or '.join(map(repr, fitting))}, which cannot merge into {target.name!r}."
    raise HandBenchError(
        f"{path} holds id {highest}, but schema {source.name!r} has ids 0 to {len(source) - 1}. {hint}"
    )


def _check_not_other_schema(matrix: ConfusionMatrix, schema: Schema, directory: Path) -> None:
    """Reject predictions in a smaller schema. Their ids are in range, but fit far better read as its own."""
    if SCHEMAS.get(schema.name) != schema:
        return
    highest = int(np.flatnonzero(matrix.counts.sum(0)).max(initial=0))
    for other in sorted(SCHEMAS.values(), key=len):
        if not (0 < highest < len(other) < len(schema)):
            continue
        shared = SCHEMAS["sides" if schema.merges_to("sides") and other.merges_to("sides") else "hand"]
        as_given, as_other = (
            _compute_hand_iou(matrix, schema, read_as, shared) for read_as in (schema, other)
        )
        if as_other > 0.5 and as_other > as_given + 0.3:
            raise HandBenchError(
                f"The ids in {directory} look like schema {other.name!r}, not {schema.name!r}: they stop at "
                f"{highest} and find the hands far better read that way. Score them with --schema "
                f"{other.name}, or pass --prediction-schema {schema.name} to insist."
            )


def _compute_hand_iou(matrix: ConfusionMatrix, truth: Schema, prediction: Schema, shared: Schema) -> float:
    rows = np.eye(len(shared), dtype=np.int64)[truth.merge_table(shared)[: len(truth)]]
    columns = np.eye(len(shared), dtype=np.int64)[prediction.merge_table(shared)[: len(prediction)]]
    merged = ConfusionMatrix.from_counts(rows.T @ matrix.counts[:, : len(prediction)] @ columns)
    return float(np.nan_to_num(merged.iou[shared.hand_ids]).mean())
