"""What the pipeline returns: hands, and one mask."""

import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
from PIL import Image

from hand_bench.inference.anatomy import (
    BONES,
    THUMB,
    Anatomy,
    Finger,
    FingerShape,
    compute_extension,
    compute_flexion,
    measure_fingers,
    measure_width,
)
from hand_bench.inference.joints import Pose
from hand_bench.inference.logits import LogitLayer, merge_classes
from hand_bench.inference.rois import ROI, Box, clip_box, get_slices, intersect_boxes, unite_boxes
from hand_bench.inference.sizes import Size
from hand_bench.io.drawing import tint_pixels
from hand_bench.schemas import FINGERS, IGNORE, SIDES, Schema

_MAX_DISPLAY_SIDE = 960
_WHITE, _GREY, _BLACK = (255, 255, 255), (110, 110, 110), (0, 0, 0)


@dataclass(frozen=True, eq=False)
class Instance:
    """One hand as the networks estimated it, before its side is decided."""

    box: Box
    ids: np.ndarray
    """The mask inside the box, with `IGNORE` off the hand."""
    score: float
    rightness: float
    """The probability of the right side less that of the left, from -1 to 1."""
    layer: LogitLayer
    """The logits that `ids` came from. With `angle`, its bounds are rotated about their center."""
    is_hand: np.ndarray
    """Which of the layer's classes belong to the hand."""
    angle: float = 0.0
    pose: Pose | None = None
    id: int | None = None
    raised: Sequence[bool] | None = None
    """Each finger's state, if a tracker has filtered it."""
    shapes: dict[str, FingerShape] | None = None
    """Without a pose, the fingers that a tracker has measured, and hidden ones that are still raised."""

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.ids != IGNORE))

    def draw_on(self, mask: np.ndarray, origin: Sequence[int] = (0, 0)) -> None:
        np.copyto(mask[get_slices(self.box, origin)], self.ids, where=self.ids != IGNORE)

    def join(self, other: "Instance") -> Self:
        """This hand with the pixels of both."""
        box = unite_boxes(self.box, other.box)
        ids = np.full((box[3] - box[1], box[2] - box[0]), IGNORE, np.uint8)
        other.draw_on(ids, box)
        self.draw_on(ids, box)
        return replace(self, box=box, ids=ids)

    def replace_ids(self, ids: np.ndarray) -> Self:
        """This hand with other ids in the same box, which then shrinks to fit them."""
        x, y, width, height = cv2.boundingRect((ids != IGNORE).view(np.uint8))
        left, top = self.box[0] + x, self.box[1] + y
        return replace(
            self, box=(left, top, left + width, top + height), ids=ids[y : y + height, x : x + width]
        )

    def compute_alpha(self, image_size: Size) -> np.ndarray:
        """The probability of being a hand, on this hand's pixels and those next to them."""
        left, top, right, bottom = self.layer.bounds
        _, rows, columns = self.layer.logits.shape
        cell = np.array([(right - left) / columns, (bottom - top) / rows])
        radius = math.ceil(1.5 * cell.max())
        box = clip_box(self.box, image_size, radius)
        linear = ROI(0, 0, 1, self.angle).get_transform(1)[:, :2] * cell
        center = np.array([left + right - 1, top + bottom - 1]) / 2 - box[:2]
        transform = np.column_stack([linear, center - linear @ ((columns - 1) / 2, (rows - 1) / 2)])
        other, own = merge_classes(self.layer.logits, self.is_hand, 2)
        size = box[2] - box[0], box[3] - box[1]
        log_odds = cv2.warpAffine(own - other, transform, size, borderMode=cv2.BORDER_REPLICATE)
        is_outside = np.ones(size[::-1], np.uint8)
        is_outside[get_slices(self.box, box)] = self.ids == IGNORE
        falloff = (1 - cv2.distanceTransform(is_outside, cv2.DIST_L2, 3) / radius).clip(0)
        probability = 0.5 + 0.5 * np.tanh(log_odds / 2)
        alpha = np.zeros(image_size, np.float32)
        alpha[get_slices(box)] = np.where(
            is_outside, probability.clip(0, 0.5) * falloff, probability.clip(0.5)
        )
        return alpha


class Hand:
    """One hand in an image. `mask`, `alpha` and `fingers` are computed on first access.

    Attributes:
        side: The person's own "left" or "right", or None if the schema has no sides.
        score: The model's probability, from 0 to 1, that this is a hand.
        box: Left, top, right and bottom, so that `mask[top:bottom, left:right]` contains the hand.
        id: In `track`, the same number for one hand from frame to frame. Otherwise None.
        joints: 21 x 3 float32 in MediaPipe's order: x and y in pixels, and depth from the wrist at the same
            scale. It is None for a model without joints, as are `visibility` and `facing`.
        visibility: 21 probabilities that each joint is in view.
        facing: 1 if the palm faces the camera, and -1 if the back does.
    """

    def __init__(
        self, instance: Instance, side: str | None, anatomy: Anatomy, image_size: Size, mirrored: bool
    ) -> None:
        self._instance, self._anatomy, self._image_size, self._mirrored = (
            instance,
            anatomy,
            image_size,
            mirrored,
        )
        self.side, self.score, self.id = side, instance.score, instance.id
        height, width = image_size
        left, top, right, bottom = instance.box
        self.box: Box = (width - right, top, width - left, bottom) if mirrored else instance.box
        self._ids = instance.ids[:, ::-1] if mirrored else instance.ids
        self.joints: np.ndarray | None = None
        self.visibility: np.ndarray | None = None
        self.facing: int | None = None
        if pose := instance.pose:
            self.joints = pose.joints.astype(np.float32)
            if mirrored:
                self.joints[:, 0] = width - self.joints[:, 0]
            is_inside = ((self.joints[:, :2] >= 0) & (self.joints[:, :2] <= (width, height))).all(1)
            self.visibility = pose.outputs["visibility"] * is_inside
            self.facing = 1 if pose.outputs["facing"] > 0.5 else -1

    def __repr__(self) -> str:
        return f"Hand(side={self.side!r}, score={self.score:.3f}, box={self.box}, id={self.id})"

    @cached_property
    def mask(self) -> np.ndarray:
        """H x W booleans, true on this hand alone."""
        mask = np.zeros(self._image_size, bool)
        mask[get_slices(self.box)] = self._ids != IGNORE
        return mask

    @cached_property
    def alpha(self) -> np.ndarray:
        """H x W float32 from 0 to 1: the hand's soft outline."""
        alpha = self._instance.compute_alpha(self._image_size)
        return alpha[:, ::-1].copy() if self._mirrored else alpha

    @cached_property
    def fingers(self) -> dict[str, Finger]:
        """The fingers by name, from the thumb to the pinky. Without joints, only the visible ones."""
        if self.joints is None:
            return self._get_mask_fingers()
        parts = cv2.LUT(self._ids, self._anatomy.part)
        points, fingers = [(x, y) for x, y, _ in self.joints.tolist()], {}
        for index, (name, flexion) in enumerate(
            zip(FINGERS, compute_flexion(self.joints).tolist(), strict=True)
        ):
            tip, base = points[4 * index + 4], points[max(4 * index + 1, 2)]
            width = measure_width(parts == THUMB + index)
            fingers[name] = Finger(tip, base, width, name in self.raised, flexion)
        return fingers

    def _get_mask_fingers(self) -> dict[str, Finger]:
        instance, size, fingers = self._instance, self._image_size, {}
        shapes = instance.shapes or measure_fingers(self._anatomy.part[instance.ids], instance.box[:2], size)
        for index, name in enumerate(FINGERS):
            if shape := shapes.get(name):
                tip, base = ((size[1] - x if self._mirrored else x, y) for x, y in (shape.tip, shape.base))
                is_raised = instance.raised[index] if instance.raised else shape.extension > 0
                fingers[name] = Finger(tip, base, shape.width, is_raised)
        return fingers

    @cached_property
    def raised(self) -> tuple[str, ...]:
        """The names of the fingers that are held straight."""
        if self.joints is None:
            return tuple(name for name, finger in self.fingers.items() if finger.raised)
        states = self._instance.raised or (compute_extension(self.joints) > 0).tolist()
        return tuple(name for name, is_raised in zip(FINGERS, states, strict=True) if is_raised)

    def to_json(self) -> dict[str, Any]:
        """Everything but `mask` and `alpha`, as `predict --hands` writes it."""
        fingers = {
            name: {key: _round(getattr(finger, key), 1) for key in ("tip", "base", "width", "flexion")}
            for name, finger in self.fingers.items()
        }
        return {
            "id": self.id,
            "side": self.side,
            "score": round(self.score, 3),
            "box": list(self.box),
            "raised": list(self.raised),
            "fingers": fingers,
            "joints": _round(self.joints, 1),
            "visibility": _round(self.visibility, 2),
            "facing": self.facing,
        }


@dataclass(frozen=True, eq=False)
class Result:
    """The mask and the hands of one image or frame."""

    _hands: list[Hand]
    schema: Schema
    """Names the mask's ids."""
    mask: np.ndarray
    """H x W uint8 class ids."""
    pixels: np.ndarray
    """The image, upright, as H x W x 3 uint8 RGB."""
    seconds: float | None = None
    """The frame's time in a video or since a camera started. Otherwise None."""
    icc_profile: bytes | None = None

    def __repr__(self) -> str:
        return f"Result(hands={self._hands}, seconds={self.seconds})"

    @property
    def hands(self) -> list[Hand]:
        """The hands, largest first. Raises if the schema does not state which classes are hands."""
        self.schema.check_has_hands()
        return self._hands

    @cached_property
    def image(self) -> Image.Image:
        """`pixels` as a PIL image."""
        image = Image.fromarray(self.pixels)
        image.info = {"icc_profile": self.icc_profile} if self.icc_profile else {}
        return image

    def overlay(self) -> Image.Image:
        """The image tinted by class, with the joints of each hand that has them."""
        return self._draw(labels=False)

    def _repr_png_(self) -> bytes:
        """A notebook displays the overlay, with each hand's box and side."""
        overlay, file = self._draw(labels=True), io.BytesIO()
        scale = min(_MAX_DISPLAY_SIDE / max(overlay.size), 1)
        overlay.resize((math.ceil(scale * overlay.width), math.ceil(scale * overlay.height))).save(
            file, "PNG"
        )
        return file.getvalue()

    def _draw(self, labels: bool) -> Image.Image:
        pixels = self.pixels.copy()
        tint_pixels(pixels, self.mask, self.schema)
        draw_hands(pixels, self._hands, labels)
        return Image.fromarray(pixels)


def assemble_hands(
    mask: np.ndarray, instances: Iterable[Instance], anatomy: Anatomy, mirrored: bool
) -> list[Hand]:
    """Draw each instance on `mask` with one side, and return the hands, largest first."""
    hands = []
    for instance in sorted(instances, key=lambda instance: -instance.area):
        side = 1 + (instance.rightness > 0) if cv2.LUT(instance.ids, anatomy.side).any() else 0
        sided = replace(instance, ids=cv2.LUT(instance.ids, anatomy.on_side[side]))
        sided.draw_on(mask)
        hands.append(Hand(sided, (None, *SIDES)[side], anatomy, mask.shape, mirrored))
    return hands


def remove_overlaps(instances: Iterable[Instance]) -> list[Instance]:
    """Give each pixel to the first instance that has it. One that loses over half is a duplicate."""
    kept: list[Instance] = []
    for instance in instances:
        area = instance.area
        for other in kept:
            if shared := intersect_boxes(instance.box, other.box):
                ids, is_taken = instance.ids.copy(), other.ids[get_slices(shared, other.box)] != IGNORE
                ids[get_slices(shared, instance.box)][is_taken] = IGNORE
                instance = instance.replace_ids(ids)
        if instance.area > area / 2:
            kept.append(instance)
    return kept


def draw_hands(pixels: np.ndarray, hands: Iterable[Hand], labels: bool = True) -> None:
    """Draw each hand's skeleton on an RGB array, in place. Joints that are out of view are grey.

    `labels` adds the box, side and id, and the fingertips, which are white if raised and black if not.
    """
    for hand in hands:
        left, top, right, bottom = hand.box
        unit = max(1, round(max(right - left, bottom - top) / 130))
        if hand.joints is not None and hand.visibility is not None:
            points = hand.joints[:, :2].astype(np.int32)
            cv2.polylines(pixels, list(points[np.array(BONES)]), False, _WHITE, unit, cv2.LINE_AA)
            for point, visibility in zip(points.tolist(), hand.visibility.tolist(), strict=True):
                cv2.circle(pixels, point, unit + 1, _WHITE if visibility > 0.5 else _GREY, -1, cv2.LINE_AA)
        if labels:
            cv2.rectangle(pixels, (left, top), (right - 1, bottom - 1), _WHITE, unit)
            text = " ".join(str(part) for part in (hand.side, hand.id) if part)
            for offset, colour in ((1, _BLACK), (0, _WHITE)):
                corner = left + offset, max(top - 4, 12 * unit) + offset
                cv2.putText(
                    pixels, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.45 * unit, colour, unit, cv2.LINE_AA
                )
            for finger in hand.fingers.values():
                tip = int(finger.tip[0]), int(finger.tip[1])
                cv2.circle(pixels, tip, 2 * unit + 1, _WHITE if finger.raised else _BLACK, -1, cv2.LINE_AA)


def _round(values: Any, digits: int) -> Any:
    return None if values is None else np.round(np.asarray(values, float), digits).tolist()
