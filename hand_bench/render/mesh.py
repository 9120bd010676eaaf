"""All that can be drawn, as one fixed mesh: the body, then sheets for long hair, a skirt and props.

A frame that has no use for a sheet shrinks it to a point.
"""

import math
from functools import cache

import numpy as np

from hand_bench.render.body import Body, get_body
from hand_bench.render.geometry import compute_vertex_normals, kernel, normalize, ramp

ROWS, COLUMNS = 12, 21
PROP_COUNT = 4

# Layers of a frame's stack of textures. A sheet's faces name theirs; the body's faces have BODY.
TOP, BOTTOM, INSET, SHOES, HAIR, SKIRT, FACE, LINES, GRAIN, PROP = range(10)
LAYER_COUNT = PROP + PROP_COUNT
BODY = 255

# Columns of `Mesh.attributes`: the vertex attributes that materials are computed from.
AT_X, AT_Y, AT_Z, U, V, ARM_DISTANCE, ARM, HEAD = range(8)
HAND_X, HAND_Y, PALMAR, FINGER, DIGIT, ALONG, NAIL, FLUSH = range(8, 16)
ATTRIBUTE_COUNT = 16

# Where each vertex of a sheet lies in it, from 0 to 1.
DOWN, AROUND = np.repeat(np.linspace(0, 1, ROWS), COLUMNS), np.tile(np.linspace(0, 1, COLUMNS), ROWS)


class Mesh:
    def __init__(self, body: Body) -> None:
        count, sheet = len(body.template), ROWS * COLUMNS
        layers = [HAIR, SKIRT, *range(PROP, LAYER_COUNT)]
        starts = [count + sheet * i for i in range(len(layers))]
        self.hair, self.skirt, *self.props = (slice(start, start + sheet) for start in starts)
        self.size = count + sheet * len(layers)
        corner = np.arange(sheet).reshape(ROWS, COLUMNS)[:-1, :-1].reshape(-1, 1, 1)
        grid = (corner + np.array([[0, COLUMNS, 1], [1, COLUMNS, COLUMNS + 1]])).reshape(-1, 3)
        self.faces = np.concatenate([body.faces, *(grid + start for start in starts)]).astype(np.uint16)
        face_counts = [len(body.faces)] + [len(grid)] * len(layers)
        self.layers = np.repeat([BODY, *layers], face_counts).astype(np.uint8)

        self.bones, self.weights = np.zeros((self.size, 4), np.uint8), np.zeros((self.size, 4), np.float32)
        self.bones[:count], self.weights[:count] = body.bones, body.weights
        hanging, left = 0.8 * ramp(DOWN, 0.55, 0.9), ramp(np.sin(2 * np.pi * AROUND), -0.5, 0.5)
        self.bones[self.hair, :2] = body.bone["head"], body.bone["spine01"]
        self.weights[self.hair, :2] = np.column_stack([1 - hanging, hanging])
        legs = 0.85 * ramp(DOWN, 0.1, 0.6)
        self.bones[self.skirt, :3] = [body.bone[name] for name in ("root", "upperleg01.L", "upperleg01.R")]
        self.weights[self.skirt, :3] = np.column_stack([1 - legs, legs * left, legs * (1 - left)])
        for i, prop in enumerate(self.props):  # each prop has a bone of its own, after the body's
            self.bones[prop, 0], self.weights[prop, 0] = len(body.bone) + i, 1

        self.attributes = np.zeros((self.size, ATTRIBUTE_COUNT), np.float32)
        self.attributes[count:, U] = np.tile(AROUND, len(layers))
        self.attributes[count:, V] = np.tile(DOWN, len(layers)) / 2
        _set_body_attributes(body, self.attributes[:count])
        _set_hand_attributes(body, self.attributes[:count])
        self.sky_visibility = np.ones(self.size, np.float32)
        self.sky_visibility[:count] = _compute_sky_visibility(body)
        self.hands = [
            np.flatnonzero((body.hand > 0.05) & (body.template[:, 0] * side > 0)) for side in (1, -1)
        ]
        self.cloth_normals = compute_vertex_normals(body.template + body.cloth_offsets.mean(0), body.faces)
        self.folds = _make_folds(body)


@cache
def get_mesh() -> Mesh:
    return Mesh(get_body())


def _set_body_attributes(body: Body, attributes: np.ndarray) -> None:
    x, y, z = body.template.T
    attributes[:, :3], attributes[:, ARM_DISTANCE] = body.template, body.arm_distance
    attributes[:, ARM], attributes[:, HEAD] = body.arm, body.head
    on_arm = ramp(body.arm, 0.3, 0.7)
    around_arm = np.sign(x) * (0.2 + 0.04 * (body.normals[:, 1] + body.normals[:, 2]))
    attributes[:, U] = x * (1.45 + 3 * y) * (1 - on_arm) + around_arm * on_arm
    attributes[:, V] = -z * (1 - on_arm) + (body.arm_distance - 0.45) * on_arm


def _set_hand_attributes(body: Body, attributes: np.ndarray) -> None:
    """ALONG is whole at a finger's three creases; PALMAR runs from -1 on the back to 1 on the palm."""
    normals = body.normals * np.where(body.template[:, :1] < 0, [-1, 1, 1], 1)
    fractions = np.array([body.sum_weights(f"finger{finger}") for finger in range(1, 6)])
    fractions[0] -= body.sum_weights("finger1-1")
    digit = fractions.sum(0)
    palmar = (1 - digit) * (normals @ body.hand_frame[:, 2])
    along, flush = np.zeros(len(attributes)), np.zeros(len(attributes))
    for finger, bones in enumerate(body.keypoints[0, 1:].reshape(5, 4)):
        joints = body.joints[bones]
        palmar += fractions[finger] * (normals @ body.frames[bones[1], :, 2])
        axis = normalize(joints[3] - joints[1 if finger == 0 else 0])
        base, middle, last, tip = joints @ axis
        web = 0.4 * base + 0.6 * middle
        knots = [web - 0.012, web, middle, last, tip + 0.004]
        own = fractions.argmax(0) == finger
        along[own] = np.interp(body.left_template[own] @ axis, knots, [0.5, 1, 2, 3, 3.9])
        for joint, strength in zip(joints, (0.8 * (finger > 0), 0.9, 0.6, 1.0), strict=True):
            flush = np.maximum(
                flush, strength * ramp(np.linalg.norm(body.left_template - joint, axis=1), 0.019, 0.008)
            )
    for x, y in ((0.032, 0.045), (-0.025, 0.045)):  # the two balls of the palm
        pad = ramp(np.hypot(body.hand_coordinates[:, 0] - x, body.hand_coordinates[:, 1] - y), 0.028, 0.005)
        flush = np.maximum(flush, 0.7 * pad * ramp(palmar, 0, 0.5) * body.hand)
    attributes[:, HAND_X], attributes[:, HAND_Y] = body.hand_coordinates[:, :2].T
    attributes[:, PALMAR] = palmar * ramp(body.arm_distance, body.arm_length - 0.04, body.arm_length + 0.02)
    attributes[:, FINGER] = (fractions.argmax(0) + 1) * np.sign(body.template[:, 0])
    attributes[:, DIGIT] = digit
    attributes[:, ALONG], attributes[:, NAIL] = along, body.nails
    attributes[:, FLUSH] = flush + body.head * ramp(body.left_template[:, 0], 0.07, 0.085)


def _compute_sky_visibility(body: Body) -> np.ndarray:
    """How much of the sky each vertex sees at rest: less in hollows and under the chin."""
    start, end = body.faces.ravel(), np.roll(body.faces, 1, 1).ravel()
    edges = body.template[end] - body.template[start]
    rise = (edges * body.normals[start]).sum(1) / (np.linalg.norm(edges, axis=1) + 1e-4)
    degree = np.bincount(start, minlength=len(body.template)).clip(1)
    hollow = np.bincount(start, rise, len(degree)) / degree
    for _ in range(2):
        hollow = (hollow + np.bincount(start, hollow[end], len(degree)) / degree) / 2
    sky_visibility = (1 - 3 * hollow.clip(0)).clip(0.35).astype(np.float32)
    neck = np.flatnonzero(body.head < 0.9)
    head_sphere = np.array([[0, -0.08, 0.66, 0.075]], np.float32).T.copy()
    add_occlusion(body.template, body.normals, neck, head_sphere, sky_visibility)
    return sky_visibility


def _make_folds(body: Body, count: int = 16) -> np.ndarray:
    """Ways for cloth to ripple, each in [0, 1]."""
    rng = np.random.default_rng(0)
    waves = rng.normal(0, 38, (count, 5, 3)) @ body.template.T + rng.uniform(0, 7, (count, 5, 1))
    return (0.5 + 0.2 * np.sin(waves.astype(np.float32)).sum(1)).clip(0, 1)


@kernel
def add_occlusion(
    vertices: np.ndarray,
    normals: np.ndarray,
    vertex_indices: np.ndarray,
    spheres: np.ndarray,
    sky_visibility: np.ndarray,
) -> None:
    """Darken `vertex_indices` by the sky that spheres (rows x, y, z, radius) hide from them."""
    zero, tiny = np.float32(0), np.float32(1e-8)
    for v in vertex_indices:
        hidden = zero
        for s in range(spheres.shape[1]):
            x, y = spheres[0, s] - vertices[v, 0], spheres[1, s] - vertices[v, 1]
            z = spheres[2, s] - vertices[v, 2]
            square, size = x * x + y * y + z * z + tiny, spheres[3, s] * spheres[3, s]
            facing = max(x * normals[v, 0] + y * normals[v, 1] + z * normals[v, 2], zero)
            hidden += facing * size / (max(square, size) * math.sqrt(square))
        sky_visibility[v] /= 1 + hidden + hidden * hidden


@kernel
def apply_skinning(
    rest: np.ndarray, bones: np.ndarray, weights: np.ndarray, transforms: np.ndarray, posed: np.ndarray
) -> None:
    """Linear blend skinning, with a 3 x 4 transform for each bone."""
    m = transforms
    for v in range(len(rest)):
        x, y, z = rest[v, 0], rest[v, 1], rest[v, 2]
        px = py = pz = np.float32(0)
        for k in range(4):
            b, weight = bones[v, k], weights[v, k]
            if weight > 0:
                px += weight * (m[b, 0, 0] * x + m[b, 0, 1] * y + m[b, 0, 2] * z + m[b, 0, 3])
                py += weight * (m[b, 1, 0] * x + m[b, 1, 1] * y + m[b, 1, 2] * z + m[b, 1, 3])
                pz += weight * (m[b, 2, 0] * x + m[b, 2, 1] * y + m[b, 2, 2] * z + m[b, 2, 3])
        posed[v, 0], posed[v, 1], posed[v, 2] = px, py, pz
