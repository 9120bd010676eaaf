"""A person at rest: body shape, garments, and hair."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from hand_bench.render import mesh as m
from hand_bench.render.body import get_body, get_shape_indices
from hand_bench.render.geometry import kernel, linstep, ramp
from hand_bench.render.mesh import AROUND, COLUMNS, DOWN, ROWS, get_mesh
from hand_bench.render.random import Random

# Columns of `Person.cover`: how far inside each covering a vertex is, in metres; negative outside.
IN_TOP, IN_BOTTOM, IN_HAIR, IN_SHOES = range(4)


class GarmentParameters(NamedTuple):
    """Where hems lie on the template, and the offsets of garments from the skin, in metres."""

    sleeve: float
    neck_width: float
    neck_depth: float
    hem: float
    waist: float
    legs: float
    shoes: float
    hairline: float
    parting: float
    top_ease: float
    bottom_ease: float
    hair_depth: float
    plumpness: float


class Person:
    def __init__(self, rng: Random, split: str, unusual_hands: bool = False) -> None:
        body, mesh = get_body(), get_mesh()
        first, second = rng.sample(get_shape_indices(split), 2)
        self.masculine = first % 2 == 0
        self.garment = _sample_garment(rng, self.masculine)
        blend = rng.uniform(-0.1, 0.5)
        stretch = np.array([rng.uniform(-0.08, 0.13), rng.uniform(-0.05, 0.16)], np.float32)
        if unusual_hands:
            stretch = np.array([rng.uniform(-0.2, 0.2), rng.uniform(-0.12, 0.26)], np.float32)
            self.garment = self.garment._replace(plumpness=rng.uniform(-0.0013, 0.0028))
        vertex_stretch, joint_stretch = _compute_hand_stretches()
        self.joints = (1 - blend) * body.shape_joints[first] + blend * body.shape_joints[second]
        self.joints += joint_stretch @ stretch
        self.vertices = np.zeros((mesh.size, 3), np.float32)
        self.coverage = np.zeros((len(body.template), 4), np.float32)
        bare = self.vertices[: len(body.template)]
        np.multiply(body.shapes[first], 1 - blend, out=bare)
        bare += blend * body.shapes[second]
        for vertices, change in zip(mesh.hands, vertex_stretch, strict=True):
            bare[vertices] += (change @ stretch).reshape(-1, 3)
        folds = mesh.folds[rng.randrange(len(mesh.folds))]
        drape = body.cloth_offsets[first]
        _apply_garments(self.garment, mesh.attributes, drape, mesh.cloth_normals, folds, bare, self.coverage)
        if self.garment.hairline < 0.8 and rng.sample_bernoulli(0.12 if self.masculine else 0.75):
            self.vertices[mesh.hair] = _sample_long_hair(rng, self.vertices[_get_region_indices()[0]])
        self.skirt = rng.sample_weighted({"none": 6, "shirt": 2.5, "dress": 0.8, "skirt": 0.7})
        if self.skirt != "none":
            drop = rng.uniform(0.14, 0.26) if self.skirt == "shirt" else rng.uniform(0.35, 0.7)
            _, waist, hips = _get_region_indices()
            self.vertices[mesh.skirt] = _sample_skirt(rng, self.vertices[waist], self.vertices[hips], drop)


def _sample_garment(rng: Random, masculine: bool) -> GarmentParameters:
    wrist = get_body().arm_length
    sleeve = rng.sample_weighted(
        {(-0.06, -0.03): 1.2, (0.07, 0.2): 4, (0.26, 0.4): 1.2, (wrist - 0.05, wrist + 0.008): 4}
    )
    hem = rng.sample_weighted({(-0.02, 0.1): 24, (0.2, 0.3): 1, (0.9, 1.0): 1.0 * masculine})
    return GarmentParameters(
        sleeve=rng.uniform(*sleeve),
        neck_width=rng.uniform(0.058, 0.1),
        neck_depth=rng.loguniform(0.04, 0.17),
        hem=rng.uniform(*hem),
        waist=0.11,
        legs=rng.uniform(-0.45, -0.12) if rng.sample_bernoulli(0.25) else -0.73,
        shoes=-0.72 if rng.sample_bernoulli(0.8) else -1.0,
        hairline=0.9 if masculine and rng.sample_bernoulli(0.07) else rng.uniform(0.722, 0.778),
        parting=rng.gauss(0, 0.15),
        top_ease=rng.loguniform(0.004, 0.026),
        bottom_ease=rng.loguniform(0.003, 0.016),
        hair_depth=rng.loguniform(0.004, 0.026),
        plumpness=rng.uniform(-0.0005, 0.0016),
    )


@cache
def _compute_hand_stretches() -> tuple[list[np.ndarray], np.ndarray]:
    """How hand vertices and joints move as the fingers lengthen and as the hand widens."""
    body = get_body()

    def compute_stretches(points: np.ndarray, fraction: np.ndarray) -> np.ndarray:
        flip = np.where(points[:, :1] < 0, [-1, 1, 1], 1)
        x, y, _ = ((points * flip - body.joints[body.keypoints[0, 0]]) @ body.hand_frame).T
        longer = np.outer((y - 0.08).clip(0), body.hand_frame[:, 1])
        wider = np.outer(x, body.hand_frame[:, 0])
        return (np.stack([longer, wider], 2) * (flip * fraction[:, None])[..., None]).astype(np.float32)

    vertex_stretches = compute_stretches(body.template, body.hand)
    joint_stretches = compute_stretches(body.joints, body.ancestry[:, body.keypoints[:, 0]].sum(1))
    return [vertex_stretches[hand].reshape(-1, 2) for hand in get_mesh().hands], joint_stretches


@cache
def _get_region_indices() -> list[np.ndarray]:
    """Vertices of the skull, the waist and the hips."""
    body = get_body()
    z, trunk = body.template[:, 2], body.arm < 0.1
    masks = (z > 0.725, trunk & (np.abs(z - 0.15) < 0.02), trunk & (np.abs(z) < 0.05))
    return [np.flatnonzero(mask) for mask in masks]


def _sample_long_hair(rng: Random, skull: np.ndarray) -> np.ndarray:
    """A hood from the crown down, open at the face."""
    low, high = skull.min(0), skull.max(0)
    radii, drop = (high - low) / 2 + rng.uniform(0.003, 0.014), rng.uniform(0.07, 0.32)
    dome, fall = ramp(DOWN, 0, 0.45) * np.pi / 2, ramp(DOWN, 0.45, 1)
    opening = rng.uniform(0.7, 1.25) * ramp(DOWN, 0.1, 0.45)
    angle = opening + AROUND * (2 * np.pi - 2 * opening)
    locks = np.tile(rng.arrays.normal(0, 1, COLUMNS), ROWS)
    width = np.sin(dome) ** 0.8 * (1 + fall * (rng.uniform(0, 0.4) + 0.08 * locks))
    front = np.cos(angle)
    y = (low[1] + high[1]) / 2 - radii[1] * width * front
    y += fall * drop * np.where(front > 0, -0.2 * front**2, -0.15 * front)
    z = high[2] + 0.006 - 0.1 * (1 - np.cos(dome)) - fall * drop * (1 + 0.08 * locks)
    return np.column_stack([radii[0] * width * np.sin(angle), y, z])


def _sample_skirt(rng: Random, waist: np.ndarray, hips: np.ndarray, drop: float) -> np.ndarray:
    """A pleated tube from the waist, over the hips."""
    below = DOWN * drop
    fraction = ramp(below, 0, 0.12)[:, None]
    low = waist.min(0) * (1 - fraction) + (hips.min(0) - 0.008) * fraction
    high = waist.max(0) * (1 - fraction) + (hips.max(0) + 0.008) * fraction
    angle = 2 * np.pi * AROUND
    flare = 1 + below * (rng.uniform(0, 0.4) + 0.15 * np.sin(rng.randint(4, 7) * angle))
    ring = np.column_stack([np.sin(angle), -np.cos(angle)])
    ring = np.sign(ring) * np.abs(ring) ** 0.8 * flare[:, None]
    return np.column_stack(
        [(low + high)[:, :2] / 2 + ring * (high - low)[:, :2] / 2, waist[:, 2].mean() - below]
    )


@kernel
def _apply_garments(
    garment: GarmentParameters,
    attributes: np.ndarray,
    drape: np.ndarray,
    normals: np.ndarray,
    folds: np.ndarray,
    vertices: np.ndarray,
    coverage: np.ndarray,
) -> None:
    """Find what covers each vertex, and lift it off the skin by as much."""
    for v in range(len(vertices)):
        x, y, z, head = (
            attributes[v, m.AT_X],
            attributes[v, m.AT_Y],
            attributes[v, m.AT_Z],
            attributes[v, m.HEAD],
        )
        height = z + attributes[v, m.ARM] * 0.5
        dip = max(0.57 - z, 0.0) / (0.04 + (garment.neck_depth - 0.04) * linstep(y, 0.02, -0.04))
        neck = min(
            0.06 * (math.sqrt((x / garment.neck_width) ** 2 + dip * dip) - 1), 0.03 - 0.2 * head, 0.59 - z
        )
        top = min(garment.sleeve - attributes[v, m.ARM_DISTANCE], neck, height - garment.hem)
        bottom = min(garment.waist - height, z - garment.legs)
        hairline = garment.hairline + garment.parting * x + 0.012 * (folds[v] - 0.5)
        hairline += (0.712 - hairline) * linstep(y, -0.118, -0.08) - 0.08 * linstep(y, -0.03, 0.0)
        hair = z - hairline if garment.hairline < 0.8 else -1.0
        coverage[v, IN_TOP], coverage[v, IN_BOTTOM], coverage[v, IN_HAIR] = top, bottom, hair
        coverage[v, IN_SHOES] = garment.shoes - z
        in_top, in_bottom = linstep(top, 0.0, 0.012), linstep(bottom, 0.0, 0.012)
        top_ease = in_top * garment.top_ease * (0.25 + 0.75 * linstep(neck, 0.0, 0.1))
        ease = max(top_ease, in_bottom * garment.bottom_ease)
        thickness = ease + garment.hair_depth * linstep(hair, 0.0, 0.025)
        lift = thickness * (0.4 + folds[v]) + garment.plumpness * attributes[v, m.DIGIT]
        for i in range(3):
            vertices[v, i] += max(in_top, in_bottom) * drape[v, i] + lift * normals[v, i]
