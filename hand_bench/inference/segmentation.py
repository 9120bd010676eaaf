"""The stages of a segmentation model: its first pass is the detector, and its second the estimator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from hand_bench.errors import HandBenchError
from hand_bench.inference.anatomy import Anatomy
from hand_bench.inference.crop import PADDING
from hand_bench.inference.instances import find_instances
from hand_bench.inference.joints import RunNetwork, estimate_poses
from hand_bench.inference.logits import LogitLayer, blend_layers, merge_classes, resize_argmax
from hand_bench.inference.model_interface import JOINT_HEAD, SEGMENTER, Model
from hand_bench.inference.results import Instance
from hand_bench.inference.rois import (
    ROI,
    Box,
    align_to_pixels,
    clip_box,
    compute_box_roi,
    find_rois,
    get_overview_roi,
    get_slices,
    intersect_boxes,
    resize_image,
    select_rois,
    split_into_tiles,
    unite_boxes,
)
from hand_bench.inference.sizes import Size, compute_working_size, limit_size
from hand_bench.schemas import Schema

DEFAULT_CROP_SIDE = 192
_CROP_WEIGHT, _STALE_WEIGHT = 2.0, 0.05  # against 1 for the first pass
_FEATHER = 0.15
_HAND_MAP_RESOLUTION = 256
_MIN_CLOSE_UP_FRACTION = 0.08  # of the image, that hands must cover for the overview to count
_CELLS_PER_ROI, _MAX_GRID_CELLS = 80, 640**2
_REDUCED_RESOLUTION = 700  # a large image is first averaged in blocks, to no less than this resolution


@dataclass
class SegmentationDetection:
    """The ROIs that the first pass found, and its logits: the whole image's, then each tile's."""

    rois: list[ROI]
    layers: list[LogitLayer]
    image_size: Size
    is_hand: np.ndarray

    @cached_property
    def backdrop(self) -> tuple[np.ndarray, LogitLayer]:
        """The mask and the logits without hands, for later frames in which the hands have moved."""
        logits, bounds, *_ = self.layers[0]
        logits = np.where(self.is_hand[:, None, None], logits.min(0) - 1, logits)
        return resize_argmax(logits, self.image_size), LogitLayer(logits, bounds, _STALE_WEIGHT)


@dataclass
class SegmentationStages:
    """Runs the segmenter on whole images and, with `refine`, on a crop of each hand."""

    model: Model
    run: RunNetwork
    schema: Schema
    anatomy: Anatomy
    size: Size | None
    refine: bool
    max_resolution: int | None
    max_drift = 0.14
    """How far a hand may be from the center of its ROI, as a fraction of the size, and still be whole."""

    def get_input_size(self, image_size: Size) -> Size:
        """The size to which an image is scaled for the first pass."""
        limited = limit_size(image_size, self.max_resolution) if self.max_resolution else image_size
        return self.size or self.model.input_size(limited)

    def run_first_pass(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The logits of each whole image."""
        return self._segment([_resize_image(image, self.get_input_size(image.shape[:2])) for image in images])

    def detect(self, images: Sequence[np.ndarray], tiles: bool = True) -> list[SegmentationDetection]:
        """Find each image's ROIs. With `tiles`, a large image is also searched for small hands."""
        detections = [
            SegmentationDetection(
                [], [LogitLayer(logits, (0, 0, *image.shape[1::-1]))], image.shape[:2], self.anatomy.is_hand
            )
            for image, logits in zip(images, self.run_first_pass(images), strict=True)
        ]
        if self.refine:
            # A hand that fills the image is too large for the first pass, so it is also seen as one crop.
            overviews = self._run_second_pass(
                images, [[get_overview_roi(image.shape[:2])] for image in images], False
            )
            for image, detection, (overview,) in zip(images, detections, overviews, strict=True):
                detection.layers += self._run_tiles(image) if tiles else []
                detection.rois = self._find_rois(detection, overview)
        return detections

    def estimate(
        self,
        images: Sequence[np.ndarray],
        detections: Sequence[SegmentationDetection],
        tracked: Sequence[ROI] = (),
        is_stale: bool = False,
    ) -> list[tuple[np.ndarray, list[Instance]]]:
        """Each image's mask and hands, from the `tracked` ROIs and, unless it `is_stale`, its detection's."""
        tracked = [
            align_to_pixels(roi.x - roi.size / 2, roi.y - roi.size / 2, roi.size)
            for roi in tracked
            if self.refine
        ]
        rois = [
            select_rois(([] if is_stale else each.rois) + tracked, each.image_size) for each in detections
        ]
        crops = self._run_second_pass(images, rois, mirror=not is_stale)
        return [self._combine(*pair, is_stale) for pair in zip(detections, crops, strict=True)]

    def add_joints(
        self, image: np.ndarray, instances: list[Instance], tracked: Sequence[ROI]
    ) -> list[Instance]:
        """Give each instance a pose if the model has a joint head, and join those that are one hand."""
        if JOINT_HEAD not in self.model.network_names:
            return instances
        instances, rois = sorted(instances, key=lambda instance: -instance.area), []
        for instance in instances:
            roi = compute_box_roi(instance.box)
            previous = min(tracked, key=roi.measure_offset, default=roi)
            rois.append(previous if roi.measure_offset(previous) < 0.15 else roi)
        hands: list[Instance] = []
        for instance, pose in zip(
            instances, estimate_poses(self.run, JOINT_HEAD, image, rois, tracked), strict=True
        ):
            for index, hand in enumerate(hands):
                if hand.pose and pose.is_duplicate(hand.pose) and hand.rightness * instance.rightness >= 0:
                    hands[index] = hand.join(instance)
                    break
            else:
                hands.append(replace(instance, pose=pose))
        return hands

    def _segment(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        all_logits, source = [outputs["logits"] for outputs in self.run(SEGMENTER, inputs)], self.model.schema
        if all_logits and (all_logits[0].ndim != 3 or len(all_logits[0]) != len(source)):
            raise HandBenchError(
                f"The model returned shape {all_logits[0].shape} for each image, but schema {source.name!r} "
                f"needs logits of {len(source)} x H x W."
            )
        if self.schema.names == source.names:
            return all_logits
        table = source.merge_table(self.schema)
        return [merge_classes(logits, table, len(self.schema)) for logits in all_logits]

    def _run_tiles(self, image: np.ndarray) -> list[LogitLayer]:
        boxes = split_into_tiles(image.shape[:2], self.get_input_size(image.shape[:2]))
        tiles = [image[get_slices(box)] for box in boxes]
        inputs = [resize_image(tile, self.get_input_size(tile.shape[:2])) for tile in tiles]
        return [
            LogitLayer(logits, box, 1, 0.05) for logits, box in zip(self._segment(inputs), boxes, strict=True)
        ]

    def _run_second_pass(
        self, images: Sequence[np.ndarray], rois: Sequence[Sequence[ROI]], mirror: bool
    ) -> list[list[LogitLayer]]:
        """Each ROI's logits. `mirror` averages in the mirrored crop's, if the schema has sides that swap."""
        side = self.model.crop_side or DEFAULT_CROP_SIDE
        crops = [_crop(image, roi, side) for image, own in zip(images, rois, strict=True) for roi in own]
        if mirror and self.schema.can_mirror and self.schema.swapped_names:
            both, swap = (
                self._segment(crops + [crop[:, ::-1] for crop in crops]),
                self.schema.swap_table[: len(self.schema)],
            )
            logits = ((both[i] + both[len(crops) + i][swap, :, ::-1]) / 2 for i in range(len(crops)))
        else:
            logits = (each for each in self._segment(crops))
        return [[LogitLayer(next(logits), roi.bounds, _CROP_WEIGHT, _FEATHER) for roi in own] for own in rois]

    def _find_rois(self, detection: SegmentationDetection, overview: LogitLayer) -> list[ROI]:
        (whole, *tiles), (height, width) = detection.layers, detection.image_size
        map_size = compute_working_size(detection.image_size, _HAND_MAP_RESOLUTION)
        is_hand = self.anatomy.part[resize_argmax(whole.logits, map_size)] > 0
        close_up = blend_layers(
            [overview], (0, 0, width, height), compute_working_size(map_size, 80), (height, width)
        )
        is_close_up = self.anatomy.part[resize_argmax(close_up, map_size)] > 0
        if is_close_up.mean() > _MIN_CLOSE_UP_FRACTION:
            is_hand |= is_close_up
        zoom = max(math.isqrt(len(tiles)), 1)
        is_hand = is_hand.repeat(zoom, 0).repeat(zoom, 1)
        scale = np.tile(np.divide(is_hand.shape, (height, width))[::-1], 2)
        for tile in tiles:
            covered = is_hand[get_slices(clip_box(scale * tile.bounds, is_hand.shape))]
            covered |= self.anatomy.part[resize_argmax(tile.logits, covered.shape)] > 0
        return find_rois(is_hand, detection.image_size, zoom)

    def _combine(
        self, detection: SegmentationDetection, crops: list[LogitLayer], is_stale: bool
    ) -> tuple[np.ndarray, list[Instance]]:
        """Blend the passes over each group of overlapping crops, and split the result into hands."""
        size, (whole, *tiles) = detection.image_size, detection.layers
        tile_count = len(split_into_tiles(size, self.get_input_size(size))) if self.refine else 0
        searched_side = math.sqrt(math.prod(size) / max(tile_count, 1))
        if is_stale:
            mask, whole, tiles = detection.backdrop[0].copy(), detection.backdrop[1], []
        else:
            mask = resize_argmax(whole.logits, size)
        if not self.refine:
            return mask, find_instances(mask, whole.logits, (0, 0), self.anatomy, searched_side)
        instances = []
        for box, roi_size in _group_crops(crops, size):
            height, width = mask[get_slices(box)].shape
            scale = min(_CELLS_PER_ROI / roi_size, math.sqrt(_MAX_GRID_CELLS / (height * width)), 1)
            grid = math.ceil(scale * height), math.ceil(scale * width)
            # A tile is too small to show a large hand whole.
            layers = [whole, *(tiles if roi_size < searched_side else []), *crops]
            logits = blend_layers(layers, box, grid, size)
            labels = resize_argmax(logits, (height, width))
            if not is_stale:  # a crop alone labels `person` poorly, so only its hands are used
                mask[get_slices(box)] = labels
            instances += find_instances(labels, logits, box[:2], self.anatomy, max(searched_side, roi_size))
        return mask, instances


def _resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    """An image resized with Pillow's antialiased bilinear filter, as in training."""
    height, width = image.shape[:2]
    source, block = Image.fromarray(image), int(math.sqrt(height * width) / _REDUCED_RESOLUTION)
    if block > 1 and min(height / size[0], width / size[1]) >= 2 * block:
        source = source.reduce(block)
    else:
        block = 1
    box = 0, 0, width / block, height / block
    return np.asarray(source.resize(size[::-1], Image.Resampling.BILINEAR, box, reducing_gap=3))


def _crop(image: np.ndarray, roi: ROI, side: int) -> np.ndarray:
    """The crop of an unrotated ROI, with Pillow's bicubic filter, as segmenters see crops in training."""
    crop, box = np.full((side, side, 3), PADDING, np.uint8), clip_box(roi.bounds, image.shape[:2])
    if box[0] < box[2] and box[1] < box[3]:
        target = crop[
            get_slices(clip_box(np.subtract(box, roi.bounds[:2] * 2) * side / roi.size, (side, side)))
        ]
        source = image[get_slices(box)]
        if roi.size > 4 * side:  # Pillow is slow on a large source
            source = resize_image(source, (2 * target.shape[0], 2 * target.shape[1]))
        target[:] = np.asarray(Image.fromarray(source).resize(target.shape[1::-1], Image.Resampling.BICUBIC))
    return crop


def _group_crops(crops: Sequence[LogitLayer], image_size: Size) -> list[tuple[Box, float]]:
    """Disjoint boxes that cover the crops, each with the size of its smallest crop."""
    groups: dict[Box, float] = {}
    for crop in crops:
        box, roi_size = clip_box(crop.bounds, image_size), crop.bounds[2] - crop.bounds[0]
        while other := next((other for other in groups if intersect_boxes(box, other)), None):
            box, roi_size = unite_boxes(box, other), min(roi_size, groups.pop(other))
        if box[0] < box[2] and box[1] < box[3]:
            groups[box] = roi_size
    return list(groups.items())
