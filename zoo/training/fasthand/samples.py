"""Batch sources of upright hand crops and square scenes, with masks in the `finger` schema.

In a crop, `instances` and `joints` mark only the hand that the crop is centered on.
"""

import itertools
import math

import numpy as np
import torch

from hand_bench.inference.rois import clip_box, find_rois, get_slices
from hand_bench.render import Backgrounds, render_scene, render_upright_crop
from hand_bench.schemas import SCHEMAS, Schema
from zoo.training.recipes import Recipe
from zoo.training.sources.rendered import RenderedSource
from zoo.training.sources.stored import LabelledImage, StoredSource, crop_frame, sample_scene
from zoo.training.sources.targets import CROPS, SCENES, Batch, Targets

CROP_SIDE = 192
CROP_MARGIN = 1.2
"""A crop's side divided by its ROI's, which leaves room for the warp."""
SCENE_SIZE = (256, 256)
_MAX_HANDS = 8
_MASK_MARGIN = 1.3
"""An ROI's side divided by the longer side of the upright box of its hand's mask."""
_FINGER = SCHEMAS["finger"]
_THUMB_IDS = (2, 8)  # of each side, followed by its palm and its long fingers


class RenderedHandSource(RenderedSource):
    def __init__(self, recipe: Recipe, seed: int, schema: Schema, backgrounds: Backgrounds | None) -> None:
        super().__init__(recipe, seed, schema, backgrounds)
        self._finger_ids = self.label_schema.merge_table(_FINGER)
        self.label_schema = self.schema = _FINGER

    def load_sample(self, kind: int, step: int, position: int) -> Batch:
        seed = self.get_frame_seed(kind, position)
        if kind == SCENES:
            return self._render_scene(seed)
        return next(filter(None, map(self._render_crop, itertools.count(seed, 1 << 60))))

    def _render_scene(self, seed: int) -> Batch:
        """A joint counts as visible where its own hand is, even if one of its fingers occludes it."""
        frame = render_scene(
            seed, SCENE_SIZE, backgrounds=self.backgrounds, version=self.recipe.render_version
        )
        joints = np.zeros((_MAX_HANDS, 21, 5), np.float32)
        for index, pixels in enumerate(np.nan_to_num(frame.joints[:_MAX_HANDS, :, :2])):
            columns, rows = pixels.clip(0, SCENE_SIZE[0] - 1).astype(int).T
            points = (pixels * 2 / SCENE_SIZE[0] - 1).clip(-4, 4)
            is_visible = (frame.instances[rows, columns] == index + 1) & (np.abs(points) < 1).all(1)
            joints[index] = np.column_stack([points, np.zeros(21), is_visible, np.ones(21)])
        return _make_sample(frame.image, self._finger_ids[frame.mask], None, joints)

    def _render_crop(self, seed: int) -> Batch | None:
        """Return None if the crop is neither a clear hand nor a clear negative."""
        frame, side = render_upright_crop(
            seed,
            CROP_SIDE,
            margin=CROP_MARGIN,
            backgrounds=self.backgrounds,
            version=self.recipe.render_version,
        )
        instances, joints = np.zeros_like(frame.mask), np.zeros((2, 21, 5), np.float32)
        if side is None:
            is_usable = (frame.mask[56:-56, 56:-56] > 1).mean() < 0.06
        else:
            instances[frame.instances == side + 1] = side + 1
            joints[side, :, :4] = frame.joints[side] * (*[2 / CROP_SIDE] * 3, 1) - (1, 1, 0, 0)
            joints[side, :, 4] = 1
            is_usable = (instances > 0).mean() > 0.03 and np.isfinite(joints).all()
        return (
            _make_sample(frame.image, self._finger_ids[frame.mask], instances, joints) if is_usable else None
        )


class StoredHandSource(StoredSource):
    """Without joints, a crop's upward direction is that from the palm's centroid to the long fingers'."""

    def load_sample(self, kind: int, step: int, position: int) -> Batch:
        frame, rng = self.load_frame(self.get_frame_index(kind, position)), self.make_rng(kind, position)
        if kind != CROPS:
            return sample_scene(frame, SCENE_SIZE, self.recipe, rng).to_sample()
        shape, hands = frame.mask.shape, []
        for side, thumb_id in enumerate(_THUMB_IDS):
            is_side = (frame.mask >= thumb_id) & (frame.mask < thumb_id + 6)
            hands += [(side, is_side, roi) for roi in find_rois(is_side, shape)]
        instances = np.zeros_like(frame.mask)
        center, span, angle = rng.uniform(0, shape[::-1]), 0.3 * min(shape), 0.0  # a negative
        if hands:
            side, is_side, roi = hands[rng.integers(len(hands))]
            box = get_slices(clip_box(roi.bounds, shape))
            instances[box] = is_side[box] * (side + 1)
            center, span, angle = _compute_upright_roi(instances > 0, frame.mask - _THUMB_IDS[side])
        geometry = (
            (CROP_SIDE, CROP_SIDE),
            center,
            np.full(2, CROP_SIDE / CROP_MARGIN / span),
            math.degrees(angle),
        )
        labelled = LabelledImage(frame.image, np.dstack([frame.mask, instances]))
        image, labels = crop_frame(labelled, *geometry, padding_id=0)
        return _make_sample(image, labels[..., 0], labels[..., 1], None)


def _compute_upright_roi(is_hand: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Return the center, side and rotation of a hand's ROI. `parts` is 0 for the thumb and 1 for the palm."""
    points, parts = np.argwhere(is_hand)[:, ::-1] + 0.5, parts[is_hand]
    palm, fingers = (
        points[selection].mean(0) if selection.any() else points.mean(0)
        for selection in (parts == 1, parts > 1)
    )
    angle = -math.pi / 2 - math.atan2(*(fingers - palm)[::-1])
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    rotated = points @ rotation.T
    low, high = rotated.min(0), rotated.max(0)
    return (low + high) / 2 @ rotation, _MASK_MARGIN * float((high - low).max() + 1), angle


def _make_sample(image: np.ndarray, *targets: np.ndarray | None) -> Batch:
    tensors = [None if array is None else torch.from_numpy(array) for array in targets]
    return Batch(torch.from_numpy(image), Targets._make(tensors))
