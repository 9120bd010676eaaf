"""Scoring a model on a split."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Unpack

import datasets
import numpy as np
from PIL import Image

from hand_bench.backends.adapter import as_model, is_model
from hand_bench.data.groups import TrainingFrameIndex
from hand_bench.data.registry import DatasetKeywords, DatasetOptions
from hand_bench.data.splits import Sample, check_same_size, iterate_samples
from hand_bench.errors import HandBenchError, make_unknown_name_error
from hand_bench.evaluation import corruptions
from hand_bench.evaluation.accumulator import MetricAccumulator, hash_image, hash_pixels
from hand_bench.evaluation.confusion import to_integer_array
from hand_bench.evaluation.cost import measure_cost
from hand_bench.evaluation.decoding import decode_batches
from hand_bench.evaluation.ground_truth import GroundTruth, load_ground_truth
from hand_bench.evaluation.outputs import Outputs, ScoredFrame, WorstFrames
from hand_bench.evaluation.result import Result
from hand_bench.inference.model_interface import Normalisation
from hand_bench.inference.pipeline import Pipeline
from hand_bench.inference.sizes import Size
from hand_bench.io.files import StrPath
from hand_bench.io.fingerprints import compute_fingerprint
from hand_bench.io.masks import encode_mask
from hand_bench.runtime.distributed import gather_results, get_rank, get_world_size
from hand_bench.runtime.terminal import track_progress
from hand_bench.schemas import Schema, SchemaLike, get_schema


def evaluate(
    model: Any,
    dataset: str | datasets.Dataset,
    *,
    split: str = "test",
    model_schema: SchemaLike | None = None,
    normalisation: Normalisation | None = None,
    size: Sequence[int] | None = None,
    refine: bool = False,
    corrupt: str | None = None,
    boundary: bool = True,
    batch_size: int = 8,
    device: Any = None,
    count_cost: bool = True,
    distributed: bool = False,
    allow_training_frames: bool = False,
    allow_model_labelled: bool = False,
    save_predictions: StrPath | None = None,
    worst: StrPath | None = None,
    overwrite: bool = False,
    on_frame: Callable[[ScoredFrame], object] | None = None,
    **dataset_options: Unpack[DatasetKeywords],
) -> Result:
    """Score a model on one split of a dataset.

    Args:
        model: A model from `zoo.get`, a `HandParser`, any module that returns logits, or a function from a
            PIL RGB image to its mask.
        dataset: A dataset's name, or one split from `hand_bench.load`.
        split, dataset_options: Passed to `hand_bench.load` with a dataset's name, such as `root=`.
        model_schema: The classes of a module from outside the zoo. For a function it is needed only if
            they are finer than the ground truth's.
        normalisation: The input of a module from outside the zoo: "imagenet", "none" for RGB from 0 to 1,
            or a pair of three means and three deviations.
        size: The height and width that the network sees. By default it is the model's working resolution,
            or each image's own size if the model has none.
        refine: Add a second pass over a crop of each hand.
        corrupt: Score frames that are "small", "turned", "blur", "dark", "jpeg" or "grey". With "all", the
            result is that of the clean frames, and its `corrupted` holds the other six.
        boundary: Compute Boundary IoU.
        batch_size: The most images in a batch. Very large images go in smaller batches.
        device: Where to move the module. By default it runs where its weights are.
        count_cost: Count parameters and GFLOPs. If that fails, `no_cost_reason` in the result says why.
        distributed: Share the samples among the processes of the `torch.distributed` group. Every
            process must make this call, and each gets the whole result.
        allow_training_frames: Score frames that the model was trained on, and mark the result.
        allow_model_labelled: Accept masks that a model drew and nobody checked, and mark the result.
        save_predictions: A directory in which to write each sample's `<id>.png`, for `hand_bench.score`.
        worst: A .png or .jpg file in which to draw the frames with the lowest scores.
        overwrite: Let `save_predictions` and `worst` replace existing files.
        on_frame: Called with a `ScoredFrame` for each sample that this process scores, in order.

    Example:
        result = hand_bench.evaluate(zoo.get("fingerseg", pretrained=True), "synth-finger")
        print(result.miou)
    """
    if batch_size < 1:
        raise HandBenchError(f"batch_size must be at least 1, got {batch_size}.")
    if corrupt not in (None, corruptions.ALL, *corruptions.CORRUPTIONS):
        raise make_unknown_name_error("corruption", str(corrupt), [*corruptions.CORRUPTIONS, corruptions.ALL])
    if corrupt in corruptions.CORRUPTIONS and save_predictions is not None:
        raise HandBenchError(
            f"--save-predictions cannot go with --corrupt {corrupt}: `score` would rank the masks as clean."
        )
    if is_model(model):
        model = as_model(model, model_schema, normalisation)
        if device is not None:
            model.move_to(str(device))
        template: Pipeline | None = Pipeline(model, size, refine, benchmark=True)
    elif not callable(model):
        raise HandBenchError(f"{model!r} is not a model. Get one with zoo.get(name, pretrained=True).")
    elif refine or size or normalisation or device:
        raise HandBenchError(
            "size, refine, normalisation and device apply to modules. A HandParser has its own settings."
        )
    else:  # `zoo.HandParser` cannot be imported from this package
        template = model.pipeline if isinstance(getattr(model, "pipeline", None), Pipeline) else None
    ground_truth = load_ground_truth(dataset, split, DatasetOptions(**dataset_options), allow_model_labelled)
    target = ground_truth.info.schema
    function = None if template else _wrap_function(model, get_schema(model_schema or target), target)
    rank, world_size = (get_rank(), get_world_size()) if distributed else (0, 1)

    def run_on_all_ranks[T](work: Callable[[], T]) -> list[T]:
        return gather_results(work) if distributed else [work()]

    def score_split(corruption: str | None, outputs: Outputs, count_cost: bool) -> Result:
        pipeline = template and replace(template, schema=target)  # a copy has its own counters
        evaluation = _Evaluation(ground_truth, pipeline, function, allow_training_frames, corruption, outputs)
        total, *others = run_on_all_ranks(
            lambda: evaluation.score_shard(batch_size, boundary, rank, world_size)
        )
        for other in others:
            total.merge(other)
        result = total.accumulator.make_result(
            corruption=corruption,
            corruption_version=corruptions.VERSION if corruption else None,
            scored_training_frames=total.training_frame_count > 0,
            **ground_truth.get_result_fields(total.shared_scene_count),
            **_describe_model(pipeline, total, len(ground_truth.ids), count_cost) if pipeline else {},
        )
        run_on_all_ranks(lambda: outputs.write(total.pngs, total.worst) if rank == 0 else None)
        return result

    outputs = Outputs(save_predictions, worst, on_frame, overwrite)
    with ExitStack() as locks:
        run_on_all_ranks(lambda: outputs.lock(locks, ground_truth) if rank == 0 else None)
        if corrupt != corruptions.ALL:
            return score_split(corrupt, outputs, count_cost)
        clean = score_split(None, outputs, count_cost)
    return replace(clean, corrupted=[score_split(name, Outputs(), False) for name in corruptions.CORRUPTIONS])


@dataclass
class _ShardResult:
    """What one process collects from its samples."""

    accumulator: MetricAccumulator
    worst: WorstFrames
    pngs: dict[str, bytes] = field(default_factory=dict)
    training_frame_count: int = 0
    shared_scene_count: int = 0
    """The number of frames that are in one group with a training frame."""
    passes: Counter[tuple[str, Size]] = field(default_factory=Counter)
    first_sizes: set[Size] = field(default_factory=set)

    def merge(self, other: "_ShardResult") -> None:
        self.accumulator.merge(other.accumulator)
        self.worst.merge(other.worst.frames)
        self.pngs |= other.pngs
        self.training_frame_count += other.training_frame_count
        self.shared_scene_count += other.shared_scene_count
        self.passes += other.passes
        self.first_sizes |= other.first_sizes


class _DecodedFrame(NamedTuple):
    id: str
    image: Image.Image
    mask: np.ndarray
    digests: tuple[bytes, bytes]
    """Of the mask and of the image, before any corruption."""
    is_training_frame: bool
    fingerprint: str | None


@dataclass
class _Evaluation:
    """The loop over a split, with either a `pipeline` or a `function`."""

    ground_truth: GroundTruth
    pipeline: Pipeline | None
    function: Any
    allow_training_frames: bool
    corruption: str | None
    outputs: Outputs

    def __post_init__(self) -> None:
        self.trained_frames = self.pipeline.model.trained_frames if self.pipeline else ()
        self.training_index = TrainingFrameIndex(self.trained_frames)

    def score_shard(self, batch_size: int, boundary: bool, rank: int, world_size: int) -> _ShardResult:
        dataset, info = self.ground_truth.dataset, self.ground_truth.info
        if world_size > 1:
            # Ranks get whole batches, so that the arithmetic is the same for any world size.
            indices = [index for index in range(len(dataset)) if index // batch_size % world_size == rank]
            dataset = dataset.select(indices, keep_in_memory=True)
        shard, fingerprints = _ShardResult(MetricAccumulator(info, boundary), WorstFrames(info)), []
        title = f"Evaluating {self.corruption or ''}"
        samples = track_progress(iterate_samples(dataset), title, len(dataset), show=rank == 0)
        for batch in decode_batches(self._decode_frame, samples, batch_size):
            self._score_batch(batch, shard)
            fingerprints += [frame.fingerprint for frame in batch if frame.fingerprint]
            batch.clear()  # frees its images before the next are decoded
        if fingerprints:
            shard.shared_scene_count = sum(self.training_index.find_shared_scenes(fingerprints))
        if self.pipeline:
            shard.passes, shard.first_sizes = self.pipeline.passes, self.pipeline.first_sizes
        return shard

    def _decode_frame(self, sample: Sample) -> _DecodedFrame:
        image, mask, info = sample.image(), sample.mask(), self.ground_truth.info
        check_same_size(image, mask, f"Sample {sample.id}")
        is_training_frame, fingerprint = self.training_index.contains(sample, image), None
        if is_training_frame and not self.allow_training_frames:
            raise HandBenchError(
                f"This model was trained on frames of the {info.split} split of {info.dataset}, such as "
                f"{sample.id}, so its score would be too high. Choose another split, or pass "
                "--allow-training-frames."
            )
        if self.trained_frames and not self.allow_training_frames:
            fingerprint = compute_fingerprint(image)
        digests = hash_pixels(mask), hash_image(image)
        if self.corruption:
            image, mask = corruptions.corrupt_frame(self.corruption, sample.id, image, mask, info.at_points)
        return _DecodedFrame(sample.id, image, mask, digests, is_training_frame, fingerprint)

    def _score_batch(self, batch: Sequence[_DecodedFrame], shard: _ShardResult) -> None:
        images = [frame.image for frame in batch]
        masks = self.pipeline.predict_masks(images) if self.pipeline else map(self.function, images)
        for frame, mask in zip(batch, masks, strict=True):
            sample = shard.accumulator.count(frame.id, frame.mask, mask, f"Sample {frame.id}", frame.digests)
            shard.accumulator.add(sample)
            shard.training_frame_count += frame.is_training_frame
            scored = ScoredFrame(frame.id, frame.image, frame.mask, mask.astype(np.uint8, copy=False))
            if self.outputs.directory:
                shard.pngs[frame.id] = encode_mask(scored.prediction)
            if self.outputs.sheet:
                shard.worst.add_if_worst(scored, sample.counts)
            if self.outputs.on_frame:
                self.outputs.on_frame(scored)


def _wrap_function(
    function: Callable[[Image.Image], Any], source: Schema, target: Schema
) -> Callable[..., Any]:
    source.merge_table(target)  # raises before any work is done

    def predict_mask(image: Image.Image) -> np.ndarray:
        # A function may draw on its argument, or reuse one output array on each call.
        output = function(image.copy())
        if isinstance(getattr(output, "mask", None), np.ndarray) and not isinstance(output, np.ndarray):
            raise HandBenchError(
                f"The function returned a {type(output).__name__}, not class ids. To score a HandParser, "
                "pass the parser itself."
            )
        ids = to_integer_array(output, "The function's mask")
        return ids.copy() if source == target else source.merge(ids, target)

    return predict_mask


def _describe_model(
    pipeline: Pipeline, total: _ShardResult, image_count: int, count_cost: bool
) -> dict[str, Any]:
    """The fields of a result that describe the model, its setting and its cost."""
    model = pipeline.model
    weights = model.provenance()
    cost = measure_cost(model, total.passes, image_count) if count_cost and image_count else None
    return {
        "libraries": ("torch", "fvcore") if cost and cost.scored_gflops else ("torch",),
        "model": weights.name,
        "weights_sha256": weights.weights_sha256,
        "trained_on": weights.trained_on,
        "size": next(iter(total.first_sizes)) if len(total.first_sizes) == 1 else None,
        "refine": pipeline.refine,
        "precision": model.runtime.rpartition(", ")[2],
        **(asdict(cost) if cost else {}),
    }
