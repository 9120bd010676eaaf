"""The one path from images to hands and masks, for images, video, annotation and evaluation.

    image -> detect -> ROIs -> estimate each crop -> instances -> hands and one mask
                        ^                               |
                        +---- in a video, the tracker --+

`SegmentationStages` or `EstimationStages` detects and estimates, according to the model's networks.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import cv2
import numpy as np
from PIL import Image

from hand_bench.errors import HandBenchError
from hand_bench.inference.anatomy import Anatomy
from hand_bench.inference.estimation import EstimationStages
from hand_bench.inference.logits import resize_argmax
from hand_bench.inference.model_interface import DETECTOR, Model, Outputs
from hand_bench.inference.results import Instance, Result, assemble_hands
from hand_bench.inference.rois import get_slices
from hand_bench.inference.segmentation import SegmentationStages
from hand_bench.inference.sizes import MAX_UNRECORDED_RESOLUTION, Size, validate_size
from hand_bench.inference.tracking import Tracker
from hand_bench.schemas import IGNORE, Schema, get_schema

_MAX_BATCH_PIXELS = 2**19

RGBImage = Image.Image | np.ndarray


@dataclass(eq=False)
class Pipeline:
    """Runs a model on RGB images of any sizes. It is thread-safe, and can be pickled and copied.

    Args:
        model: Any model.
        size: The (height, width) at which the first pass sees every image. By default the model decides.
        refine: Whether a segmenter makes a second pass. By default, if its weights were trained on crops.
        schema: The model's schema, which is the default, or one that it merges into.
        mirrored: The images are selfie views.
        max_hands: List only this many hands, the largest. By default, all.
        benchmark: Follow the evaluation protocol: a model with no working resolution sees images at their
            own size, and without `refine` the mask is the plain argmax of one pass.

    Example:
        masks = Pipeline(model, refine=True).predict_masks([read_image("a.jpg"), read_image("b.jpg")])
    """

    model: Model
    size: Sequence[int] | None = None
    refine: bool | None = None
    schema: Schema = None  # type: ignore[assignment]  # resolved in __post_init__
    mirrored: bool = False
    max_hands: int | None = None
    benchmark: bool = False

    def __post_init__(self) -> None:
        model, has_detector = self.model, DETECTOR in self.model.network_names
        if self.max_hands is not None and not (
            isinstance(self.max_hands, int | np.integer) and self.max_hands > 0
        ):
            raise HandBenchError(f"max_hands must be a positive integer or None, got {self.max_hands!r}.")
        self.size = size = None if self.size is None else validate_size(self.size)
        self.schema = get_schema(self.schema or model.schema)
        model.schema.merge_table(self.schema)  # raises if there is no such merge
        if self.refine:
            self.schema.check_has_hands()
        elif self.refine is None:
            self.refine = bool(model.crop_side and self.schema.hand_ids)
        self.refine = self.refine or has_detector
        model.check_can_run(size, self.refine)
        self.passes: Counter[tuple[str, Size]] = Counter()
        """How many inputs each network has seen at each size."""
        self.first_sizes: set[Size] = set()
        """The input sizes of the first pass in `predict_masks`."""
        self._anatomy = Anatomy(self.schema)
        self._stages: Any
        if has_detector:
            self._stages = EstimationStages(model, self._run_network, self.schema, size)
        else:
            limit = None if self.benchmark or model.resolution else MAX_UNRECORDED_RESOLUTION
            self._stages = SegmentationStages(
                model, self._run_network, self.schema, self._anatomy, size, self.refine, limit
            )

    def get_input_size(self, image_size: Size) -> Size:
        """The size at which the first pass sees an image of `image_size`."""
        return self._stages.get_input_size(image_size)

    def parse(self, images: Sequence[RGBImage], joints: bool = True) -> list[Result]:
        """Each image's mask and hands. Without `joints`, a joint head does not run."""
        pixels = list(map(np.asarray, images))
        views = list(map(self._get_view, pixels))
        results = []
        for index, (mask, instances) in enumerate(self._stages.estimate(views, self._stages.detect(views))):
            if joints:
                instances = self._stages.add_joints(views[index], instances, [])
            results.append(self._make_result(images[index], pixels[index], mask, instances))
        return results

    def predict_masks(self, images: Sequence[RGBImage]) -> list[np.ndarray]:
        """Each image's mask, at its own size."""
        pixels = list(map(np.asarray, images))
        self.first_sizes.update(self.get_input_size(image.shape[:2]) for image in pixels)
        if self.benchmark and not self.refine:
            all_logits = self._stages.run_first_pass(pixels)
            return [
                resize_argmax(logits, image.shape[:2])
                for logits, image in zip(all_logits, pixels, strict=True)
            ]
        return [result.mask for result in self.parse(pixels, joints=False)]

    def track(
        self,
        frames: Iterable[tuple[float | None, RGBImage]],
        search_always: bool = False,
        smooth: bool = True,
    ) -> Iterator[Result]:
        """The result of each (seconds, image) of a stream. Most frames skip detection."""
        stages, tracker = self._stages, Tracker(self._anatomy, smooth, confirm_all=search_always)
        detections: list[object] = []
        for seconds, image in frames:
            pixels = np.asarray(image)
            view = self._get_view(pixels)
            rois, must_detect = tracker.start_frame(view)
            must_detect |= search_always or not self.refine
            if not must_detect:
                ((mask, instances),) = stages.estimate([view], detections, rois, is_stale=True)
                must_detect = tracker.has_lost_hand(instances, stages.max_drift)
            if must_detect:
                detections = stages.detect([view], tiles=tracker.start_detection() or search_always)
                ((mask, instances),) = stages.estimate([view], detections, rois)
            instances = tracker.update(stages.add_joints(view, instances, rois))
            for unconfirmed in (instance for instance in instances if not instance.id):
                mask[get_slices(unconfirmed.box)][unconfirmed.ids != IGNORE] = 0
            yield self._make_result(image, pixels, mask, [hand for hand in instances if hand.id], seconds)

    def _get_view(self, pixels: np.ndarray) -> np.ndarray:
        return cv2.flip(pixels, 1) if self.mirrored else pixels

    def _make_result(
        self,
        image: RGBImage,
        pixels: np.ndarray,
        mask: np.ndarray,
        instances: list[Instance],
        seconds: float | None = None,
    ) -> Result:
        hands = assemble_hands(mask, instances, self._anatomy, self.mirrored)[: self.max_hands]
        profile = image.info.get("icc_profile") if isinstance(image, Image.Image) else None
        return Result(hands, self.schema, self._get_view(mask), pixels, seconds, profile)

    def _run_network(self, name: str, images: Sequence[np.ndarray]) -> list[Outputs]:
        """Each image's outputs. Images of one size share batches."""
        indices_by_size: dict[Size, list[int]] = defaultdict(list)
        for index, image in enumerate(images):
            indices_by_size[image.shape[:2]].append(index)
        results: dict[int, Outputs] = {}
        for size, indices in indices_by_size.items():
            self.passes[name, size] += len(indices)
            for batch in batched(indices, max(1, _MAX_BATCH_PIXELS // math.prod(size))):
                outputs = self.model.run_network(name, np.stack([images[index] for index in batch]))
                for key, array in outputs.items():
                    if array.shape[:1] != (len(batch),):
                        raise HandBenchError(
                            f"The model returned shape {array.shape} for {len(batch)} images."
                        )
                    if math.isnan(array.max()):
                        raise HandBenchError(
                            f"The model returned NaN in {key}. Its weights or its precision have overflowed."
                        )
                for position, index in enumerate(batch):
                    results[index] = {key: array[position] for key, array in outputs.items()}
        return [results[index] for index in range(len(images))]
