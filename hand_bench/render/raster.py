"""Triangles to pixels.

Visibility is sampled at each pixel's centre, which alone decides its label, and at its corners, which
smooth the colour where one surface ends before another.
"""

import math
from typing import NamedTuple

import numpy as np

from hand_bench.render.camera import NEAR
from hand_bench.render.geometry import kernel

NO_FACE = 65535
_CLIPPED = 1e9


class Fragments(NamedTuple):
    """The points of the mesh to be shaded, in pixel order."""

    indices: np.ndarray
    """Row, column, face, and 1 for a sample at the pixel's centre."""
    weights: np.ndarray
    """Of the face's three corners, then the fragment's fraction of its pixel."""
    inverse_depth: np.ndarray
    """1 / depth at each pixel's centre; 0 where there is nothing."""


def rasterize(
    vertices: np.ndarray,
    faces: np.ndarray,
    solid_count: int,
    focal: float,
    centre: np.ndarray,
    size: tuple[int, int],
) -> Fragments:
    """The first `solid_count` faces are seen only from outside. `focal` and `centre` are in pixels."""
    height, width = size
    screen = np.empty_like(vertices)
    _project_vertices(vertices, float(focal), float(centre[0]), float(centre[1]), screen)
    inverse_depth = np.zeros((2, height + 1, width + 1), np.float32)
    face_buffer = np.full(inverse_depth.shape, NO_FACE, np.uint16)
    rasterize_depth(screen, faces, solid_count, inverse_depth, face_buffer)
    indices = np.empty((5 * height * width, 4), np.uint16)
    weights = np.empty(indices.shape, np.float32)
    count = _gather_fragments(screen, faces, inverse_depth, face_buffer, float(focal), indices, weights)
    return Fragments(indices[:count], weights[:count], inverse_depth[0, :-1, :-1])


@kernel
def _project_vertices(vertices: np.ndarray, focal: float, x: float, y: float, screen: np.ndarray) -> None:
    for v in range(len(vertices)):
        inverse_depth = 1 / max(vertices[v, 2], NEAR)
        screen[v, 0] = x + focal * inverse_depth * vertices[v, 0] if vertices[v, 2] > NEAR else _CLIPPED
        screen[v, 1], screen[v, 2] = y + focal * inverse_depth * vertices[v, 1], inverse_depth


@kernel
def rasterize_depth(
    screen: np.ndarray,
    faces: np.ndarray,
    solid_count: int,
    inverse_depth: np.ndarray,
    face_buffer: np.ndarray,
) -> None:
    """Keep the face with the greatest third coordinate: layer 0 at pixel centres, any layer 1 at corners."""
    layers, height, width = inverse_depth.shape
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, bx, cx = screen[a, 0], screen[b, 0], screen[c, 0]
        ay, by, cy = screen[a, 1], screen[b, 1], screen[c, 1]
        left, right, top, bottom = min(ax, bx, cx), max(ax, bx, cx), min(ay, by, cy), max(ay, by, cy)
        if right < 0 or left > width or bottom < 0 or top > height or right > _CLIPPED / 2:
            continue
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if abs(area) < 1e-7 or (area > 0 and face < solid_count):
            continue
        scale = 1.0 / area
        b_x, b_y, c_x, c_y = (cy - ay) * scale, (ax - cx) * scale, (ay - by) * scale, (bx - ax) * scale
        near, to_b, to_c = screen[a, 2], screen[b, 2] - screen[a, 2], screen[c, 2] - screen[a, 2]
        for layer in range(layers):
            shift = 0.5 - 0.5 * layer
            first, last = max(math.ceil(left - shift), 0), min(math.floor(right - shift), width - 1)
            for y in range(max(math.ceil(top - shift), 0), min(math.floor(bottom - shift), height - 1) + 1):
                weight_b = (first + shift - ax) * b_x + (y + shift - ay) * b_y
                weight_c = (first + shift - ax) * c_x + (y + shift - ay) * c_y
                for x in range(np.uint32(first), np.uint32(last + 1)):
                    if min(weight_b, weight_c, 1 - weight_b - weight_c) > -1e-4:
                        here = near + weight_b * to_b + weight_c * to_c
                        if here > inverse_depth[layer, y, x]:
                            inverse_depth[layer, y, x], face_buffer[layer, y, x] = here, face
                    weight_b += b_x
                    weight_c += c_x


@kernel
def _gather_fragments(
    screen: np.ndarray,
    faces: np.ndarray,
    inverse_depth: np.ndarray,
    face_buffer: np.ndarray,
    focal: float,
    indices: np.ndarray,
    weights: np.ndarray,
) -> int:
    count = 0
    for y in range(face_buffer.shape[1] - 1):
        for x in range(face_buffer.shape[2] - 1):
            centre = inverse_depth[0, y, x]
            upper = inverse_depth[1, y, x], inverse_depth[1, y, x + 1]
            corners = (*upper, inverse_depth[1, y + 1, x], inverse_depth[1, y + 1, x + 1])
            highest, lowest = max(centre, max(corners)), min(centre, min(corners))
            if highest == 0:
                continue
            edge = highest - lowest > highest * (4 / focal + 0.002 * highest)
            for sample in range(5 if edge else 1):
                layer, row, column = min(sample, 1), y + (sample > 2), x + (sample == 2 or sample == 4)
                face = face_buffer[layer, row, column]
                if face == NO_FACE:
                    continue
                a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
                px, py = column + 0.5 - 0.5 * layer, row + 0.5 - 0.5 * layer
                ax, ay, bx, by = screen[a, 0] - px, screen[a, 1] - py, screen[b, 0] - px, screen[b, 1] - py
                cx, cy = screen[c, 0] - px, screen[c, 1] - py
                weight_a = abs(bx * cy - by * cx) * screen[a, 2]
                weight_b = abs(cx * ay - cy * ax) * screen[b, 2]
                weight_c = abs(ax * by - ay * bx) * screen[c, 2]
                scale = 1 / (weight_a + weight_b + weight_c)
                indices[count, 0], indices[count, 1] = y, x
                indices[count, 2], indices[count, 3] = face, 1 - layer
                weights[count, 0], weights[count, 1] = weight_a * scale, weight_b * scale
                weights[count, 2] = weight_c * scale
                weights[count, 3] = (2 - layer) / 6 if edge else 1.0
                count += 1
    return count
