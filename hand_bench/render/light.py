"""Lighting: a sky, a key light that casts shadows, and a fill. Directions are in the camera's axes."""

import math
from typing import NamedTuple

import numpy as np

from hand_bench.render.body import get_body
from hand_bench.render.geometry import (
    Triple,
    compute_vertex_normals,
    kernel,
    linstep,
    make_basis,
    normalize,
    to_triple,
    vector,
)
from hand_bench.render.materials import FLESH, GLOSS, TILT_X, TILT_Y
from hand_bench.render.mesh import add_occlusion, get_mesh
from hand_bench.render.random import Random
from hand_bench.render.raster import Fragments, rasterize_depth


class Lights(NamedTuple):
    sky: Triple
    up: Triple
    key: Triple
    to_key: Triple
    fill: Triple
    to_fill: Triple
    rim: float
    """How much darker (negative) or brighter a surface is where it turns away from the camera."""
    contact: float
    """The strength of the shade between fingers and in hollows."""
    shadow_texel: float
    """Metres; a coarse shadow map gives soft shadows."""


def sample_lights(rng: Random, up: np.ndarray) -> Lights:
    def sample_light_colour(strength: float, deviation: float) -> np.ndarray:
        warmth = rng.gauss(0, deviation)
        return strength * np.exp([warmth, rng.gauss(0, deviation / 5), -1.2 * warmth])

    to_key = normalize(
        vector(rng.gauss(0, 0.8), rng.gauss(0, 0.3), rng.gauss(-0.7, 0.5)) + up * rng.gauss(0.5, 0.45)
    )
    to_fill = normalize(rng.jitter(1) - (0, 0, 0.2))
    sky, key, fill = rng.loguniform(0.15, 0.9), rng.uniform(0.25, 1.2), rng.uniform(0, 0.5)
    facing = sky + key * max(0.3, 0.25 - 0.65 * to_key[2]) + fill * max(0.15, -to_fill[2])
    exposure = math.exp(rng.gauss(-0.2, 0.3)) / facing
    return Lights(
        sky=to_triple(sample_light_colour(sky * exposure, 0.1)),
        up=to_triple(up * rng.uniform(0, 0.5) + rng.jitter(0.12)),
        key=to_triple(sample_light_colour(key * exposure, 0.1)),
        to_key=to_triple(to_key),
        fill=to_triple(sample_light_colour(fill * exposure, 0.25)),
        to_fill=to_triple(to_fill),
        rim=rng.uniform(-0.65, 0.15),
        contact=rng.uniform(0.6, 1.15),
        shadow_texel=rng.loguniform(0.003, 0.012),
    )


def illuminate_fragments(
    canvas: np.ndarray,
    fragments: Fragments,
    materials: np.ndarray,
    vertices: np.ndarray,
    hands: np.ndarray,
    lights: Lights,
    focus: np.ndarray,
    radius: float,
) -> None:
    """Draw the lit fragments over `canvas`. Shadows fall within `radius` of the point `focus`."""
    mesh = get_mesh()
    normals, sky_visibility = compute_vertex_normals(vertices, mesh.faces), mesh.sky_visibility.copy()
    for vertex_indices, points in zip(mesh.hands, hands, strict=True):
        spheres = np.vstack([points.T @ _SPHERES, _SPHERE_RADII]).astype(np.float32)
        add_occlusion(vertices, normals, vertex_indices, spheres, sky_visibility)

    side = min(round(2 * radius / lights.shadow_texel) + 4, 320)
    across, towards, down = make_basis(np.array(lights.to_key), vector(0.1, 1, 0.2)).T
    axes = np.array([across / lights.shadow_texel, down / lights.shadow_texel, towards])
    to_map = np.column_stack([axes, (side / 2, side / 2, 20) - axes @ focus]).astype(np.float32)
    heights = np.zeros((1, side, side), np.float32)
    from_light = np.empty_like(vertices)
    _transform_points(vertices, to_map, from_light)
    face_buffer = np.empty(heights.shape, np.uint16)
    rasterize_depth(from_light, mesh.faces, len(get_body().faces), heights, face_buffer)
    indices, weights = fragments.indices, fragments.weights
    geometry = mesh.faces, vertices, normals, sky_visibility
    _shade_fragments(indices, weights, materials, *geometry, lights, to_map, heights[0], canvas)


def _make_hand_spheres() -> tuple[np.ndarray, np.ndarray]:
    """Spheres that fill a hand, as blends of its keypoints."""
    points = np.eye(21)
    fingers = points[1:].reshape(5, 4, 21)
    digits = np.concatenate([fingers[:, 1:], (fingers[:, 1:] + fingers[:, :-1]) / 2], 1).reshape(-1, 21)
    palm = [
        fraction * fingers[i, 0] + (1 - fraction) * points[0] for i in range(1, 5) for fraction in (0.5, 0.85)
    ]
    return np.vstack([digits, palm, points[1:3]]).T, np.array([0.0082] * 30 + [0.012] * 10)


_SPHERES, _SPHERE_RADII = _make_hand_spheres()


@kernel
def _transform_points(points: np.ndarray, matrix: np.ndarray, transformed: np.ndarray) -> None:
    for v in range(len(points)):
        for i in range(3):
            x, y, z = points[v, 0], points[v, 1], points[v, 2]
            transformed[v, i] = matrix[i, 0] * x + matrix[i, 1] * y + matrix[i, 2] * z + matrix[i, 3]


@kernel
def _dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _normalize(a: Triple) -> Triple:
    scale = 1 / math.sqrt(_dot(a, a) + 1e-12)
    return a[0] * scale, a[1] * scale, a[2] * scale


@kernel
def _interpolate(values: np.ndarray, a: int, b: int, c: int, barycentric: Triple) -> Triple:
    return (
        barycentric[0] * values[a, 0] + barycentric[1] * values[b, 0] + barycentric[2] * values[c, 0],
        barycentric[0] * values[a, 1] + barycentric[1] * values[b, 1] + barycentric[2] * values[c, 1],
        barycentric[0] * values[a, 2] + barycentric[1] * values[b, 2] + barycentric[2] * values[c, 2],
    )


@kernel
def _shade_fragments(
    indices: np.ndarray,
    weights: np.ndarray,
    materials: np.ndarray,
    faces: np.ndarray,
    vertices: np.ndarray,
    normals: np.ndarray,
    sky_visibility: np.ndarray,
    lights: Lights,
    to_map: np.ndarray,
    heights: np.ndarray,
    canvas: np.ndarray,
) -> None:
    red = green = blue = covered = 0.0
    for i in range(len(indices)):
        face = indices[i, 2]
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        barycentric = 1.0 * weights[i, 0], 1.0 * weights[i, 1], 1.0 * weights[i, 2]
        point = _interpolate(vertices, a, b, c, barycentric)
        smooth = _interpolate(normals, a, b, c, barycentric)
        ray = _normalize(point)
        if _dot(smooth, ray) > 0.3:  # the inside of a sheet
            smooth = -smooth[0], -smooth[1], -smooth[2]
        normal = _normalize((smooth[0] + materials[i, TILT_X], smooth[1] + materials[i, TILT_Y], smooth[2]))
        flesh, facing = materials[i, FLESH], _dot(normal, lights.to_key)

        lit, lift = 1.0, 1.5 * lights.shadow_texel
        lifted = point[0] + lift * smooth[0], point[1] + lift * smooth[1], point[2] + lift * smooth[2]
        x = _dot((to_map[0, 0], to_map[0, 1], to_map[0, 2]), lifted) + to_map[0, 3]
        y = _dot((to_map[1, 0], to_map[1, 1], to_map[1, 2]), lifted) + to_map[1, 3]
        margin = min(x, y, len(heights) - x, len(heights) - y)
        if facing > -0.4 and margin > 1.5:
            height = _dot(lights.to_key, lifted) + to_map[2, 3] + 0.5 * lift
            fx, fy, dark = x - int(x), y - int(y), 0.0
            columns = 0.5 * (1 - fx) ** 2, 0.5 + fx * (1 - fx), 0.5 * fx * fx
            rows = 0.5 * (1 - fy) ** 2, 0.5 + fy * (1 - fy), 0.5 * fy * fy
            for j in range(3):
                for k in range(3):
                    above = heights[np.uint32(int(y) + j - 1), np.uint32(int(x) + k - 1)] - height
                    dark += rows[j] * columns[k] * linstep(above, 0.0, 0.008)
            lit = 1 - 0.9 * dark * linstep(margin, 1.5, 8.0)

        visibility = _dot(barycentric, (sky_visibility[a], sky_visibility[b], sky_visibility[c]))
        shade = lights.contact * (1 - visibility)
        grazing = 1 - abs(_dot(normal, ray))
        sky = (1 + _dot(normal, lights.up)) * (1 + lights.rim * grazing)
        fill = max(_dot(normal, lights.to_fill), 0.0)
        half = _normalize((lights.to_key[0] - ray[0], lights.to_key[1] - ray[1], lights.to_key[2] - ray[2]))
        shine = materials[i, GLOSS] * (
            lit * max(_dot(normal, half), 0.0) ** 20 + 0.6 * grazing**4 * (1 - shade)
        )
        # Red light travels furthest under skin, so it wraps round the terminator and fills the hollows.
        key, deep_key = (lit * linstep(facing, -0.12, 1.0), lit * linstep(facing, -0.12 - 0.16 * flesh, 1.0))
        deep_shade = shade * (1 - 0.2 * flesh)
        light = (
            (lights.sky[0] * sky + lights.fill[0] * fill) * (1 - deep_shade)
            + lights.key[0] * deep_key * (1 - 0.6 * deep_shade),
            (lights.sky[1] * sky + lights.fill[1] * fill) * (1 - shade)
            + lights.key[1] * key * (1 - 0.6 * shade),
            (lights.sky[2] * sky + lights.fill[2] * fill) * (1 - shade)
            + lights.key[2] * key * (1 - 0.6 * shade),
        )
        fraction = weights[i, 3]
        red += fraction * _encode_gamma(materials[i, 0] ** 2 * light[0] + shine * lights.key[0])
        green += fraction * _encode_gamma(materials[i, 1] ** 2 * light[1] + shine * lights.key[1])
        blue += fraction * _encode_gamma(materials[i, 2] ** 2 * light[2] + shine * lights.key[2])
        covered += fraction
        row, column = indices[i, 0], indices[i, 1]
        if i + 1 == len(indices) or indices[i + 1, 1] != column or indices[i + 1, 0] != row:
            for k, value in enumerate((red, green, blue)):
                canvas[row, column, k] = int(value + (1 - covered) * canvas[row, column, k] + 0.5)
            red = green = blue = covered = 0.0


@kernel
def _encode_gamma(light: float) -> float:
    """Gamma 2, with a soft shoulder."""
    value = math.sqrt(max(light, 0.0))
    over = min(max(value - 0.8, 0.0), 0.4)
    return 255 * (min(value, 0.8) + over - 1.25 * over * over)
