"""The parts of a hand: which classes and joints they are, and each finger's geometry."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from hand_bench.schemas import FINGERS, SIDES, Schema, parse_side, split_label_words

THUMB, PALM, OTHER = 1, 6, 7
"""Part numbers. 0 is no part of a hand, 1 to 5 are the thumb to the pinky, and `OTHER` is the rest."""
LEFT, RIGHT = 1, 2
"""Side numbers. 0 is a class without a side."""

JOINT_NAMES = (
    "wrist",
    *(f"thumb_{joint}" for joint in ("cmc", "mcp", "ip", "tip")),
    *(f"{finger}_{joint}" for finger in FINGERS[1:] for joint in ("mcp", "pip", "dip", "tip")),
)
_CHAINS = np.array([[0, *range(first, first + 4)] for first in range(1, 21, 4)])
BONES = tuple((chain[i], chain[i + 1]) for chain in _CHAINS.tolist() for i in range(4))
"""Pairs of joint indices, from the wrist outwards."""

_PARTS = {
    split_label_words(f"{name}{segment}"): part
    for part, name in enumerate((*FINGERS, "palm"), THUMB)
    for segment in ("", "_base", "_middle", "_tip")
}
_MEASURED_AREA = 64**2  # larger hands are subsampled to about this many pixels
_PADDING, _SQUARE = 3, np.ones((3, 3), np.uint8)  # the padding contains a finger's dilated outline
_MIN_FINGER_AREA, _MIN_PALM_AREA = 0.008, 0.1  # as fractions of the hand's area
_MAX_RAISED_FLEXION = 75.0  # degrees
_MIN_THUMB_SPREAD = 0.9  # from the tip to the middle finger's knuckle, in palm lengths
_MIN_REACH = (0.55, 0.7, 0.7, 0.7, 0.53)  # of each raised finger without a palm, in square roots of the area
_LOG_ODDS_SCALE = 8  # the log-odds of a clearly raised finger, whose extension is 1

RULES_FILE = Path(__file__).with_name("finger_rules.json")
"""For `raised` and `folded` and each finger, the coefficients that `scripts/fit_finger_rules.py` fits."""
_RULES: dict[str, dict[str, dict[str, float]]] = json.loads(RULES_FILE.read_bytes())

Point = tuple[float, float]


@dataclass(frozen=True)
class Finger:
    """A finger, in the image's pixels. Points are (x, y)."""

    tip: Point
    base: Point
    width: float
    """The mean width of its visible part, or 0 if it is hidden."""
    raised: bool
    flexion: float | None = None
    """The sum of its joints' angles in degrees, 0 if straight. None for a model without joints."""


class FingerShape(NamedTuple):
    """What a mask shows of a finger. `extension` is above 0 if it is raised."""

    tip: Point
    base: Point
    width: float
    extension: float
    features: dict[str, float]
    """The inputs of the logistic regression. Lengths are in square roots of the hand's area."""


class Anatomy:
    """Tables that a mask's ids can index: each class's `part` number and `side` number."""

    def __init__(self, schema: Schema) -> None:
        self.part, self.side = np.zeros((2, 256), np.uint8)
        for i in schema.hand_ids:
            words = tuple(word for word in split_label_words(schema.names[i]) if word not in SIDES)
            self.part[i] = _PARTS.get(words, OTHER)
            self.side[i] = (None, *SIDES).index(parse_side(schema.names[i]))
        self.is_hand = self.part[: len(schema)] > 0
        self.has_fingers = bool(((self.part >= THUMB) & (self.part < PALM)).any())
        ids = np.arange(256, dtype=np.uint8)
        swapped = schema.swap_table if schema.can_mirror else ids
        self.on_side = np.stack(
            [ids, *(np.where(self.side == other, swapped, ids) for other in (RIGHT, LEFT))]
        )
        """For each side number, each id's counterpart on that side."""


def compute_flexion(joints: np.ndarray) -> np.ndarray:
    """Each finger's flexion in degrees. The thumb has two joint angles, and the other fingers three."""
    bones = np.diff(joints[_CHAINS], axis=1)
    bones /= np.linalg.norm(bones, axis=2, keepdims=True) + 1e-9
    angles = np.degrees(np.arccos((bones[:, :-1] * bones[:, 1:]).sum(2).clip(-1, 1)))
    angles[0, 0] = 0
    return angles.sum(1)


def compute_extension(joints: np.ndarray) -> np.ndarray:
    """For each finger, a margin that is above 0 if it is raised, and about 1 if it clearly is."""
    extension = 1 - compute_flexion(joints) / _MAX_RAISED_FLEXION
    spread = math.dist(joints[4], joints[9]) / (math.dist(joints[0], joints[9]) + 1e-9)
    extension[0] = min(extension[0], 2 * (spread / _MIN_THUMB_SPREAD - 1))
    return extension


def measure_width(pixels: np.ndarray) -> float:
    """The area of the largest region of a boolean map divided by its length, or 0 if the map is empty."""
    contours, _ = cv2.findContours(pixels.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return 0.0
    contour = max(contours, key=cv2.contourArea)  # it runs through pixel centers, half a pixel inside
    return cv2.contourArea(contour) / (max(cv2.minAreaRect(contour)[1]) + 1) + 1


def measure_fingers(parts: np.ndarray, origin: Point, image_size: Sequence[int]) -> dict[str, FingerShape]:
    """The visible fingers in one hand's map of part numbers, whose top left corner is at `origin`.

    The tip is the end of the finger's principal axis that is farther from the palm. The extension comes
    from logistic regressions on its shape or, if the palm is outside the image, a threshold on its reach.
    """
    step = max(1, round(math.sqrt(np.count_nonzero(parts) / _MEASURED_AREA)))
    parts = np.pad(parts[step // 2 :: step, step // 2 :: step], _PADDING)
    rows, columns = np.nonzero(parts)
    labels = parts[rows, columns]
    if not (labels < PALM).any():
        return {}
    cells = np.column_stack([columns, rows])
    points = (cells - _PADDING) * step + step // 2 + 0.5 + origin
    is_palm, unit, fingers = labels == PALM, step * math.sqrt(len(points)), {}
    in_palm = is_palm if is_palm.any() else labels > 0
    palm = points[in_palm].mean(0)
    is_at_edge = np.minimum(points, np.subtract(image_size[::-1], points)).min(1) <= step
    if is_palm_outside := is_palm.mean() < _MIN_PALM_AREA and is_at_edge.any():
        contact = points[is_at_edge].mean(0)
        outward = contact - points.mean(0)
        palm = contact + outward * unit / (np.linalg.norm(outward) + 1e-9) / 2
    relative = (points - palm) / unit
    direction = relative[(labels > THUMB) & (labels < PALM)].sum(0)
    reaches, forward = np.hypot(*relative.T), relative @ direction / (math.hypot(*direction) + 1e-9)
    over_palm = cv2.fillConvexPoly(np.zeros_like(parts), cv2.convexHull(cells[in_palm]), (1,))[rows, columns]
    window = (2 * round(0.11 * unit / step) + 1,) * 2
    background, near_palm = (
        cv2.blur((parts == part).astype(np.float32), window, borderType=cv2.BORDER_REPLICATE)[rows, columns]
        for part in (0, PALM)
    )
    values = np.column_stack([points, reaches, forward, background, near_palm])
    for part, name in enumerate(FINGERS, THUMB):
        count, components, statistics, _ = cv2.connectedComponentsWithStats((parts == part).view(np.uint8))
        areas = statistics[:, cv2.CC_STAT_AREA] * (np.arange(count) > 0)
        if areas.max() <= _MIN_FINGER_AREA * len(points):
            continue
        pixels = (areas >= 0.2 * areas.max())[components]
        own = np.flatnonzero(pixels[rows, columns])
        center = points[own].mean(0)
        offsets, radial = points[own] - center, center - palm
        # The radial term orients a finger that is too short to have an axis.
        axis = np.linalg.eigh(offsets.T @ offsets / len(own) + 0.01 * np.outer(radial, radial))[1][:, 1]
        along = offsets @ axis * math.copysign(1, axis @ radial)
        length = float(np.ptp(along)) + step
        width = len(own) * step**2 / length
        tip, base = (values[own[each >= each.max() - width / 3]].mean(0).tolist() for each in (along, -along))
        dilated = cv2.dilate(pixels.view(np.uint8), _SQUARE, iterations=math.ceil(unit / step / 32))
        outline = parts[dilated > pixels]
        features = {
            "constant": 1,
            "size": math.sqrt(len(own) / len(points)),
            "length": length / unit,
            "width": width / unit,
            "palm_size": math.sqrt(is_palm.mean()),
            "max_reach": reaches[own].max(),
            "min_reach": reaches[own].min(),
            "max_forward": forward[own].max(),
            "min_forward": forward[own].min(),
            "hand_reach": reaches[(labels > THUMB) & (labels < PALM)].max(initial=0),
            "background_outline": np.mean(outline == 0),
            "palm_outline": np.mean(outline == PALM),
            "over_palm": over_palm[own].mean(),
            "tip_background": tip[4],
            "reach_change": tip[2] - base[2],
            "forward_change": tip[3] - base[3],
            "background_change": tip[4] - base[4],
            "near_palm_change": tip[5] - base[5],
        }
        if is_palm_outside:
            extension = 2 * ((tip[2] - 0.66 * base[2]) / _MIN_REACH[part - THUMB] - 1)
        else:
            raised, folded = (
                sum(weight * features[key] for key, weight in _RULES[rule][name].items())
                for rule in ("raised", "folded")
            )
            extension = min(raised, -folded) / _LOG_ODDS_SCALE
        fingers[name] = FingerShape((tip[0], tip[1]), (base[0], base[1]), width, float(extension), features)
    return fingers
