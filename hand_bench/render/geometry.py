"""Rotations and normals. Single vectors go through Python floats, which beats NumPy at this size."""

import math

import cv2
import numpy as np

from hand_bench.runtime.kernels import make_jit_decorator

kernel = make_jit_decorator(fastmath=True, error_model="numpy")

X, Y, Z = 0, 1, 2

Triple = tuple[float, float, float]


def vector(x: float, y: float, z: float) -> np.ndarray:
    return np.array([x, y, z], float)


def to_triple(values: np.ndarray) -> Triple:
    """The form in which a kernel takes a colour or a direction."""
    x, y, z = values.tolist()
    return x, y, z


def get_length(a: np.ndarray) -> float:
    return math.hypot(*a.tolist())


def normalize(a: np.ndarray) -> np.ndarray:
    return a / (get_length(a) + 1e-12)


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    (ax, ay, az), (bx, by, bz) = a.tolist(), b.tolist()
    return np.array([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])


def make_rotation(axis: int, degrees: float | np.ndarray) -> np.ndarray:
    """The rotation about X, Y or Z; one for each angle of an array."""
    i, j = (axis + 1) % 3, (axis + 2) % 3
    radians = degrees * (math.pi / 180)
    sine = np.sin(radians)
    rotation = np.zeros((*sine.shape, 3, 3))
    rotation[..., axis, axis] = 1
    rotation[..., i, i] = rotation[..., j, j] = np.cos(radians)
    rotation[..., j, i], rotation[..., i, j] = sine, -sine
    return rotation


def from_rotvec(degrees: np.ndarray) -> np.ndarray:
    """The rotation about a vector, by its length."""
    return cv2.Rodrigues(np.radians(degrees))[0]


def make_basis(y: np.ndarray, near_z: np.ndarray) -> np.ndarray:
    """The rotation whose Y column points along `y`, with its Z column as close to `near_z` as it can be."""
    along = normalize(y)
    across = normalize(cross(along, near_z))
    return np.array([across, along, cross(across, along)]).T


def ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    """0 at `zero`, 1 at `one`, linear between and flat outside."""
    return ((values - zero) / (one - zero)).clip(0, 1)


@kernel
def linstep(value: float, zero: float, one: float) -> float:
    """`ramp` for kernels."""
    return min(max((value - zero) / (one - zero), 0.0), 1.0)


@kernel
def _add_normals(vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray) -> None:
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        x, y, z = vertices[a, 0], vertices[a, 1], vertices[a, 2]
        ux, uy, uz = vertices[b, 0] - x, vertices[b, 1] - y, vertices[b, 2] - z
        vx, vy, vz = vertices[c, 0] - x, vertices[c, 1] - y, vertices[c, 2] - z
        for corner in (a, b, c):
            normals[corner, 0] += uy * vz - uz * vy
            normals[corner, 1] += uz * vx - ux * vz
            normals[corner, 2] += ux * vy - uy * vx
    for v in range(len(normals)):
        scale = 1 / math.sqrt(normals[v, 0] ** 2 + normals[v, 1] ** 2 + normals[v, 2] ** 2 + 1e-30)
        for i in range(3):
            normals[v, i] *= scale


def compute_vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    normals = np.zeros(vertices.shape, np.float32)
    _add_normals(np.ascontiguousarray(vertices, np.float32), np.ascontiguousarray(faces, np.uint16), normals)
    return normals
