"""The stages of a model with a detector and an estimator, such as `fasthand`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hand_bench.inference.joints import CROP_PADDING, Pose, RunNetwork, estimate_poses
from hand_bench.inference.logits import LogitLayer
from hand_bench.inference.model_interface import DETECTOR, ESTIMATOR, Model
from hand_bench.inference.results import Instance, remove_overlaps
from hand_bench.inference.rois import (
    ROI,
    Box,
    clip_box,
    get_slices,
    resize_image,
    select_rois,
    split_into_tiles,
)
from hand_bench.inference.sizes import Size
from hand_bench.schemas import FINGERS, IGNORE, SCHEMAS, Schema

_STRIDE, _PERSON_STRIDE, _BASE_ROI_SIZE, _SIZE_MULTIPLE = 8, 4, 64, 32
_MIN_DETECTION_SCORE, _MIN_TILE_SCORE = 0.2, 0.35
_MIN_PRESENCE, _MIN_TRACKED_PRESENCE = 0.8, 0.5
_MASK_CLASSES = ("background", "person", "person", *(f"right_{part}" for part in (*FINGERS, "palm")))
_IS_OWN_HAND = np.arange(len(_MASK_CLASSES)) >= 3  # class 2 is any other hand, which has its own ROI
_MIN_TILE_PERSON_LEVEL = 96  # a logit of -2: a tile with no such pixel has nobody in it


class PersonDetection(NamedTuple):
    """The detector's ROIs by falling score, and the mask of `person`."""

    rois: list[ROI]
    mask: np.ndarray


class EstimationStages:
    """The detector finds oriented ROIs and `person`. The estimator reads one hand from each ROI."""

    max_drift = 0.8
    """How far a hand may be from the center of its ROI, as a fraction of the size, and still be whole."""

    def __init__(self, model: Model, run: RunNetwork, schema: Schema, size: Size | None) -> None:
        self.model, self.run, self.size = model, run, size
        table, names = SCHEMAS["finger"].merge_table(schema), SCHEMAS["finger"].names
        self._ids = np.full(256, IGNORE, np.uint8)
        self._ids[: len(_MASK_CLASSES)] = [table[names.index(name)] for name in _MASK_CLASSES]
        self._own_ids = np.where(np.arange(256) >= 3, self._ids, IGNORE).astype(np.uint8)

    def get_input_size(self, image_size: Size) -> Size:
        """The size to which an image is scaled for the detector."""
        return self.size or self.model.input_size(image_size)

    def detect(self, images: Sequence[np.ndarray], tiles: bool = True) -> list[PersonDetection]:
        """Find each image's ROIs. With `tiles`, a large image is also searched for small hands."""
        detections = []
        for image in images:
            height, width = size = image.shape[:2]
            rois, person_logits = self._run_detector(image, (0, 0, width, height), _MIN_DETECTION_SCORE)
            levels = cv2.resize((128 + 16 * person_logits).clip(0, 255).astype(np.uint8), (width, height))
            for tile in split_into_tiles(size, self.get_input_size(size)) if tiles else ():
                if levels[get_slices(tile)].max() > _MIN_TILE_PERSON_LEVEL:
                    found, _ = self._run_detector(image, tile, _MIN_TILE_SCORE)
                    rois += [roi for roi in found if roi.size < 0.3 * math.sqrt(height * width)]
            mask = cv2.threshold(levels, 127, int(self._ids[1]), cv2.THRESH_BINARY, levels)[1]
            detections.append(PersonDetection(rois, mask))
        return detections

    def estimate(
        self,
        images: Sequence[np.ndarray],
        detections: Sequence[PersonDetection],
        tracked: Sequence[ROI] = (),
        is_stale: bool = False,
    ) -> list[tuple[np.ndarray, list[Instance]]]:
        """Each image's mask and hands, from the `tracked` ROIs and, unless it `is_stale`, its detection's."""
        estimates = []
        for image, detection in zip(images, detections, strict=True):
            rois = select_rois([*tracked, *([] if is_stale else detection.rois)], image.shape[:2])
            poses: list[Pose] = []
            candidates = estimate_poses(self.run, ESTIMATOR, image, rois, tracked)
            for roi, pose in zip(rois, candidates, strict=True):
                threshold = _MIN_TRACKED_PRESENCE if roi in tracked else _MIN_PRESENCE
                if pose.outputs["presence"] > threshold and not any(map(pose.is_duplicate, poses)):
                    poses.append(pose)
            mask = detection.mask.copy()
            instances = [self._decode(pose, mask) for pose in poses]
            estimates.append((mask, remove_overlaps(filter(None, instances))))
        return estimates

    def add_joints(
        self, image: np.ndarray, instances: list[Instance], tracked: Sequence[ROI]
    ) -> list[Instance]:
        """The instances unchanged, since the estimator has given them joints."""
        return instances

    def _run_detector(self, image: np.ndarray, box: Box, min_score: float) -> tuple[list[ROI], np.ndarray]:
        source = image[get_slices(box)]
        height, width = self.get_input_size(source.shape[:2])
        padding = 0, -height % _SIZE_MULTIPLE, 0, -width % _SIZE_MULTIPLE
        resized = resize_image(source, (height, width))
        padded = cv2.copyMakeBorder(resized, *padding, cv2.BORDER_CONSTANT, value=(CROP_PADDING,) * 3)
        (outputs,) = self.run(DETECTOR, [padded])
        maps, scale_x, scale_y = outputs["roi_maps"], source.shape[1] / width, source.shape[0] / height
        is_peak = maps[0] == cv2.dilate(maps[0], np.ones((3, 3), np.uint8))
        rows, columns = np.nonzero(is_peak & (maps[0] > math.log(min_score / (1 - min_score))))
        rois = []
        for index in np.argsort(-maps[0, rows, columns]):
            row, column = int(rows[index]), int(columns[index])
            _, offset_x, offset_y, log_size, across, down = maps[:, row, column].clip(-8, 8).tolist()
            size = _BASE_ROI_SIZE * math.exp(log_size)
            x = box[0] + scale_x * (_STRIDE * (column + 0.5) + offset_x * size / 4)
            y = box[1] + scale_y * (_STRIDE * (row + 0.5) + offset_y * size / 4)
            rois.append(ROI(x, y, size * math.sqrt(scale_x * scale_y), math.atan2(across, -down)))
        return rois, outputs["person_logits"][0, : height // _PERSON_STRIDE, : width // _PERSON_STRIDE]

    def _decode(self, pose: Pose, mask: np.ndarray) -> Instance | None:
        """A pose's instance, or None if it has no pixel in the image. It also refines `person` in `mask`."""
        crop, logits = pose.crop, pose.outputs["mask_logits"]
        left, top, right, bottom = box = clip_box(crop.bounds, mask.shape)
        if left == right or top == bottom:
            return None
        side = 160 if crop.size < 400 else 320
        best, labels = cv2.resize(logits[0], (side, side)), np.zeros((side, side), np.uint8)
        for label in range(1, len(logits)):
            scores = cv2.resize(logits[label], (side, side))
            np.maximum(labels, (scores > best).view(np.uint8) * np.uint8(label), out=labels)
            np.maximum(best, scores, out=best)
        size = right - left, bottom - top
        transform = crop.get_transform(side, box)
        warped = cv2.warpAffine(labels, transform, size, flags=cv2.INTER_NEAREST, borderValue=(IGNORE,))
        context = cv2.LUT(cv2.min(warped, 1), self._ids)
        cv2.copyTo(context, (warped != IGNORE).view(np.uint8), mask[get_slices(box)])
        layer = LogitLayer(logits, crop._replace(angle=0).bounds)
        score, rightness = float(pose.outputs["presence"]), 2 * float(pose.outputs["right"]) - 1
        ids = cv2.LUT(warped, self._own_ids)
        return Instance(box, ids, score, rightness, layer, _IS_OWN_HAND, crop.angle, pose).replace_ids(ids)
