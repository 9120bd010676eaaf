"""Regions of interest (ROIs): where hands are searched for, and the crops that a network reads.

Coordinates are continuous, so the center of the top left pixel is (0.5, 0.5).
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hand_bench.inference.crop import MARGIN, PADDING
from hand_bench.inference.sizes import Size

Box = tuple[int, int, int, int]
"""Left, top, right and bottom."""

JOINT_MARGIN = 1.45
"""An upright ROI's size divided by the longer side of the box of its hand's joints."""
MIN_HAND_SIDE = 0.02
"""A region smaller in area than a square of this fraction of the searched side is not a hand."""
_MIN_ROI_SIDE = 0.15  # as a fraction of the searched side
_CLOSING_RADIUS = 1 / 128  # of the searched side: a mask often splits a hand's fingers from its palm
_OVERVIEW_MARGIN = 1.15
_MAX_SUPERSAMPLING = 4
_MAX_ROI_TO_IMAGE_RATIO = 20  # against the image's shorter side
_MIN_TILE_SIDE, _MAX_TILES_PER_AXIS, _TILE_OVERLAP = 416, 4, 0.15


class ROI(NamedTuple):
    """A square in an image. It may extend past the image."""

    x: float
    y: float
    size: float
    angle: float = 0.0
    """The direction of the crop's top, in radians clockwise from the image's top."""

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of the rotated square."""
        radius = self.size / 2 * (abs(math.cos(self.angle)) + abs(math.sin(self.angle)))
        return self.x - radius, self.y - radius, self.x + radius, self.y + radius

    def get_transform(self, side: int, origin: Sequence[float] = (0, 0)) -> np.ndarray:
        """The 2 x 3 matrix from pixel indices in a crop of this `side` to image indices less `origin`."""
        cos, sin = math.cos(self.angle) * self.size / side, math.sin(self.angle) * self.size / side
        x, y, middle = self.x - origin[0] - 0.5, self.y - origin[1] - 0.5, (side - 1) / 2
        return np.array([[cos, -sin, x - (cos - sin) * middle], [sin, cos, y - (sin + cos) * middle]])

    def measure_offset(self, other: "ROI") -> float:
        """The distance between the centers, as a fraction of the larger size."""
        return math.hypot(self.x - other.x, self.y - other.y) / max(self.size, other.size)


def compute_roi(joints: np.ndarray) -> ROI:
    """The ROI of 21 joints in MediaPipe's order, in which the knuckles are above the wrist."""
    points = joints[:, :2]
    across, down = (points[5::4].sum(0) / 4 - points[0]).tolist()
    angle = math.atan2(across, -down)
    axes = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    rotated = points @ axes.T
    low, high = rotated.min(0), rotated.max(0)
    x, y = ((low + high) / 2 @ axes).tolist()
    return ROI(x, y, max(JOINT_MARGIN * float((high - low).max()), 2), angle)


def compute_box_roi(box: Sequence[float], searched_side: float = 0) -> ROI:
    """The unrotated ROI of a hand's box, with the margin that segmenters are trained on."""
    left, top, right, bottom = box
    size = max(MARGIN * max(right - left, bottom - top), _MIN_ROI_SIDE * searched_side, 2)
    return align_to_pixels((left + right - size) / 2, (top + bottom - size) / 2, size)


def find_rois(is_hand: np.ndarray, image_size: Size, zoom: float = 1) -> list[ROI]:
    """An ROI for each connected region of a boolean map that covers the image, largest first.

    `zoom` is the number of tiles per axis that the map came from. It lowers the size thresholds.
    """
    map_side = math.sqrt(is_hand.size) / zoom
    kernel = np.ones((2 * max(1, round(_CLOSING_RADIUS * map_side)) + 1,) * 2, np.uint8)
    closed = cv2.morphologyEx(is_hand.astype(np.uint8), cv2.MORPH_CLOSE, kernel)
    components = cv2.connectedComponentsWithStats(closed)[2][1:]
    components = components[components[:, 4] >= (MIN_HAND_SIDE * map_side) ** 2]
    boxes = components[np.argsort(-components[:, 4], kind="stable"), :4].astype(float)
    boxes[:, 2:] += boxes[:, :2]
    boxes *= np.tile(np.divide(image_size, is_hand.shape)[::-1], 2)
    rois = []
    while len(boxes):
        roi = compute_box_roi(boxes[0].tolist(), math.sqrt(math.prod(image_size)) / zoom)
        rois.append(roi)
        boxes = boxes[1:][np.abs(boxes[1:] - (roi.x, roi.y) * 2).max(1) > 0.4 * roi.size]
    return rois


def get_overview_roi(image_size: Size) -> ROI:
    """The ROI of a hand that fills the image."""
    size = round(_OVERVIEW_MARGIN * max(image_size))
    return align_to_pixels((image_size[1] - size) // 2, (image_size[0] - size) // 2, size)


def align_to_pixels(left: float, top: float, size: float) -> ROI:
    """The unrotated ROI with this corner and size, rounded to whole pixels."""
    return ROI(round(left) + round(size) / 2, round(top) + round(size) / 2, round(size))


def select_rois(candidates: Iterable[ROI], image_size: Sequence[int]) -> list[ROI]:
    """Each candidate that differs in center or size from all before it, and whose crop is not all padding."""
    rois: list[ROI] = []
    for roi in (roi for roi in candidates if roi.size < _MAX_ROI_TO_IMAGE_RATIO * min(image_size)):
        if not any(roi.measure_offset(kept) < 0.18 and 0.55 < roi.size / kept.size < 1.8 for kept in rois):
            rois.append(roi)
    return rois


def split_into_tiles(image_size: Size, input_size: Size) -> list[Box]:
    """Overlapping tiles in which to search for small hands, or none unless the image is large."""
    tile_side = max(1.3 * math.sqrt(math.prod(input_size)), _MIN_TILE_SIDE)
    count = min(round(math.sqrt(math.prod(image_size)) / tile_side), _MAX_TILES_PER_AXIS)
    if count < 2:
        return []
    height, width = (math.ceil(side / (count - (count - 1) * _TILE_OVERLAP)) for side in image_size)
    tops, lefts = (
        np.linspace(0, room, count).astype(int).tolist() for room in np.subtract(image_size, (height, width))
    )
    return [(left, top, left + width, top + height) for top in tops for left in lefts]


def crop_roi(image: np.ndarray, roi: ROI, side: int, padding: int = PADDING) -> np.ndarray:
    """The side x side x 3 crop of an ROI, antialiased, with the value `padding` outside the image."""
    box = clip_box(roi.bounds, image.shape[:2], margin=2)
    source = image[get_slices(box)]
    if not source.size:
        return np.full((side, side, 3), padding, np.uint8)
    warped_side = side * min(max(round(roi.size / side), 1), _MAX_SUPERSAMPLING)
    crop = cv2.warpAffine(
        source,
        roi.get_transform(warped_side, box[:2]),
        (warped_side, warped_side),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderValue=(padding,) * 3,
    )
    return resize_image(crop, (side, side))


def resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    """A fast antialiased resize: bilinear steps that each reduce by a factor of two at most."""
    while image.shape[0] > 2 * size[0] or image.shape[1] > 2 * size[1]:
        pairs = zip(image.shape[:2], size, strict=True)
        height, width = (min(max(-(-length // 2), target), length) for length, target in pairs)
        image = cv2.resize(image, (width, height))
    return image if image.shape[:2] == size else cv2.resize(image, size[::-1])


def clip_box(bounds: Sequence[float], image_size: Sequence[int], margin: int = 0) -> Box:
    """The pixels that `bounds` plus a margin covers in an image. The box may be empty."""
    height, width = image_size
    left, top = (math.floor(edge) - margin for edge in bounds[:2])
    right, bottom = (math.ceil(edge) + margin for edge in bounds[2:])
    return (
        min(max(left, 0), width),
        min(max(top, 0), height),
        min(max(right, 0), width),
        min(max(bottom, 0), height),
    )


def intersect_boxes(first: Sequence[float], second: Sequence[float]) -> Box | None:
    """The pixels that two boxes share, or None."""
    left, top = (math.floor(max(first[i], second[i])) for i in (0, 1))
    right, bottom = (math.ceil(min(first[i], second[i])) for i in (2, 3))
    return (left, top, right, bottom) if left < right and top < bottom else None


def unite_boxes(first: Box, second: Box) -> Box:
    """The smallest box that contains both."""
    return (
        min(first[0], second[0]),
        min(first[1], second[1]),
        max(first[2], second[2]),
        max(first[3], second[3]),
    )


def get_slices(box: Box, origin: Sequence[int] = (0, 0)) -> tuple[slice, slice]:
    """The rows and columns of a box, in an array whose top left corner is at `origin`."""
    return slice(box[1] - origin[1], box[3] - origin[1]), slice(box[0] - origin[0], box[2] - origin[0])
