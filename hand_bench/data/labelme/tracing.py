"""A mask to polygons with as few vertices as keep each class's IoU with the mask at `MIN_IOU`."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image, ImageDraw

from hand_bench.data.labelme.document import MAX_SHAPES, Shape
from hand_bench.data.labelme.drawing import fill_layer
from hand_bench.data.labelme.labels import LabelMatcher, Layer
from hand_bench.schemas import Schema

MIN_IOU = 0.95
_COARSE_PASS_IOU = 0.98
_SPECK_PIXELS, _SPECK_FRACTION = 32, 1 / 2000
"""A region below either size, in pixels or as a fraction of the image, has no IoU of its own to keep."""


@dataclass
class _Polygon:
    class_id: int
    box: tuple[int, int, int, int]
    """Left, top, right and bottom."""
    region: np.ndarray
    """The connected pixels in `box` that the polygon stands for."""
    vertices: np.ndarray
    coverage: np.ndarray
    """The pixels in `box` that `vertices` cover, holes included."""
    group: int = 0
    """The index of the IoU that its pixels count towards."""
    layer: Layer = Layer.NONE
    needs_hole: bool = False
    """Whether it lies inside a higher layer, which a background polygon must clear first."""


def trace_polygons(mask: np.ndarray, schema: Schema) -> list[Shape]:
    """Polygons in drawing order. A hole is a later polygon of whatever lies in it, background included.

    Starting from the exact contours, vertices are removed until each further removal would take an IoU below
    `MIN_IOU`. Each hand region has its own IoU, so a small hand is kept beside a large one.
    """
    matcher = LabelMatcher(schema)
    polygons = sorted(_find_polygons(mask, matcher.background), key=lambda each: -each.coverage.sum())
    raster = _Raster(polygons[: MAX_SHAPES // 2], mask.shape, matcher)
    for polygon in raster.polygons:  # removes most vertices in one step
        tolerance = 0.03 * polygon.region.sum() / (1 + cv2.arcLength(polygon.vertices, closed=True))
        vertices = cv2.approxPolyDP(polygon.vertices, max(0.75, tolerance), closed=True)[:, 0]
        if len(vertices) > 2:
            raster.try_vertices(polygon, vertices, _COARSE_PASS_IOU)
    while _remove_vertices(raster):
        pass
    return [
        Shape(label=label, points=_to_points(polygon.vertices))
        for polygon in raster.polygons
        if len(polygon.vertices)
        for label in ["background"] * polygon.needs_hole
        + ["background" if polygon.class_id == matcher.background else schema.names[polygon.class_id]]
    ]


def _find_polygons(mask: np.ndarray, background: int) -> Iterator[_Polygon]:
    for class_id in np.flatnonzero(np.bincount(mask.ravel())).tolist():
        # 4-connected regions lie wholly inside or outside each other's contours.
        _, labels, stats, _ = cv2.connectedComponentsWithStats(
            (mask == class_id).view(np.uint8), connectivity=4
        )
        for label, (x, y, width, height, _) in enumerate(stats[1:].tolist(), 1):
            at_edge = 0 in (x, y) or x + width == mask.shape[1] or y + height == mask.shape[0]
            if class_id != background or not at_edge:
                region = labels[y : y + height, x : x + width] == label
                (contour,), _ = cv2.findContours(
                    region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
                )
                coverage = cv2.fillPoly(np.zeros(region.shape, np.uint8), [contour], [1]).view(bool)
                vertices = contour[:, 0] + np.array([x, y], np.int32)
                yield _Polygon(class_id, (x, y, x + width, y + height), region, vertices, coverage)


class _Raster:
    """The polygons as labelme draws them, with each group's IoU kept up to date as they change."""

    def __init__(self, polygons: list[_Polygon], shape: tuple[int, ...], matcher: LabelMatcher) -> None:
        self.polygons, self.boxes = polygons, np.array([each.box for each in polygons]).reshape(-1, 4)
        self.stencil, self.target = Image.new("L", (shape[1], shape[0])), np.zeros(shape, np.int16)
        layers, class_groups = np.zeros(shape, np.uint8), {matcher.background: 0}
        for index, polygon in enumerate(polygons, 1):
            is_hand = polygon.class_id in matcher.schema.hand_ids and polygon.class_id != matcher.background
            class_group = class_groups.setdefault(polygon.class_id, index)
            is_large = polygon.region.sum() >= max(_SPECK_PIXELS, _SPECK_FRACTION * layers.size)
            polygon.group = index if is_hand and is_large else class_group
            assignment = matcher.match(matcher.schema.names[polygon.class_id])
            assert assignment is not None
            polygon.layer, (x, y) = assignment.layer, polygon.vertices[0]
            polygon.needs_hole = bool(Layer.NONE < polygon.layer < layers[y, x])
            left, top, right, bottom = polygon.box
            layers[top:bottom, left:right][polygon.coverage] = polygon.layer
            self.target[top:bottom, left:right][polygon.region] = polygon.group
        self.drawn = self._composite(0, 0, shape[1], shape[0])
        self.counts = self._count_pixels(self.target, self.drawn)

    def try_vertices(self, polygon: _Polygon, vertices: np.ndarray, min_iou: float) -> bool:
        """Give `polygon` these vertices, unless that would lower an IoU to less than `min_iou`."""
        self.stencil.paste(0, polygon.box)
        if len(vertices):
            ImageDraw.Draw(self.stencil).polygon(_to_points(vertices), fill=1)
        old_coverage, polygon.coverage = polygon.coverage, np.asarray(self.stencil.crop(polygon.box)) > 0
        x, y, width, height = cv2.boundingRect((polygon.coverage != old_coverage).view(np.uint8))
        x, y = x + polygon.box[0], y + polygon.box[1]
        changed, drawn = np.s_[y : y + height, x : x + width], self._composite(x, y, x + width, y + height)
        counts = self.counts + self._count_pixels(self.target[changed], drawn)
        counts -= self._count_pixels(self.target[changed], self.drawn[changed])
        (intersections, unions), (old_intersections, old_unions) = counts, self.counts
        is_lowered = intersections * old_unions < old_intersections * unions
        if np.any(is_lowered & (intersections < min_iou * unions)):
            polygon.coverage = old_coverage
            return False
        polygon.vertices, self.drawn[changed], self.counts = vertices, drawn, counts
        return True

    def _composite(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        shape = (bottom - top, right - left)
        groups, layers = np.zeros(shape, np.int16), np.zeros(shape, np.uint8)
        starts, ends = (
            np.maximum(self.boxes[:, :2], (left, top)),
            np.minimum(self.boxes[:, 2:], (right, bottom)),
        )
        for index in np.flatnonzero((starts < ends).all(axis=1)):
            polygon, (x0, y0), (x1, y1) = self.polygons[index], starts[index], ends[index]
            x, y = polygon.box[:2]
            covered = polygon.coverage[y0 - y : y1 - y, x0 - x : x1 - x]
            overlap = np.s_[y0 - top : y1 - top, x0 - left : x1 - left]
            if polygon.needs_hole:
                layers[overlap][covered] = Layer.NONE
            fill_layer(groups[overlap], layers[overlap], covered, polygon.group, polygon.layer)
        return groups

    def _count_pixels(self, target: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """Each group's intersection and union."""
        intersections, target_areas, drawn_areas = (
            np.bincount(groups.ravel(), minlength=len(self.polygons) + 1)
            for groups in (target[target == drawn], target, drawn)
        )
        return np.array([intersections, target_areas + drawn_areas - intersections])


def _remove_vertices(raster: _Raster) -> bool:
    """Try each vertex once, those with the smallest triangle first. Returns whether any was removed."""
    is_tried = [np.zeros(len(polygon.vertices), bool) for polygon in raster.polygons]
    queue, has_removed = [(0.0, index, -1) for index in range(len(is_tried))], False
    while queue:
        _, index, vertex = heapq.heappop(queue)
        polygon = raster.polygons[index]
        if vertex >= 0:
            removed = vertex if len(polygon.vertices) > 3 else np.s_[:]  # a triangle goes as a whole
            is_tried[index][removed] = True
            if raster.try_vertices(polygon, np.delete(polygon.vertices, removed, 0), MIN_IOU):
                is_tried[index], has_removed = np.delete(is_tried[index], removed), True
        if not is_tried[index].all():
            before, after = (np.roll(polygon.vertices, shift, 0) - polygon.vertices for shift in (1, -1))
            areas = np.abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0])
            areas = np.where(is_tried[index], np.inf, areas)
            heapq.heappush(queue, (areas.min(), index, int(areas.argmin())))
    return has_removed


def _to_points(vertices: np.ndarray) -> list[tuple[float, float]]:
    """Pixel centres. labelme needs three points and drops repeats of the first, so that one is offset."""
    (first_x, first_y), *rest = vertices.tolist()
    points = [(first_x + 0.25, first_y + 0.25), *((x + 0.5, y + 0.5) for x, y in rest)]
    padding = [(first_x + 0.25, first_y + 0.75), (first_x + 0.75, first_y + 0.5)]
    return points + padding[: max(0, 3 - len(points))]
