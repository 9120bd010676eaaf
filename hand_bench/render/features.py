"""Textures that are projected on the skin: a face, and the lines of a hand."""

from functools import cache

import cv2
import numpy as np

from hand_bench.render.patterns import SIDE, make_noise
from hand_bench.render.random import Random

# The squares that they cover, in metres: on the template from the front, and in the hand's own axes.
FACE_SPAN, FACE_TOP = 0.2, 0.77
HAND_SPAN, HAND_START = 0.14, -0.015

_EYE_X, _EYE_Z, _MOUTH_Z = 0.0305, 0.6965, 0.628


def draw_face(rng: Random, skin: np.ndarray, hair: np.ndarray, masculine: bool) -> np.ndarray:
    """RGBA, with the colour already multiplied by the opacity."""
    canvas: np.ndarray = np.zeros((SIDE, SIDE, 4), np.uint8)
    scale = SIDE / FACE_SPAN

    def draw_ellipse(
        x: float,
        z: float,
        size: tuple[float, float],
        colour: np.ndarray,
        opacity: float = 1,
        tilt: float = 0,
        line: int = -1,
    ) -> None:
        rgba = [255 * opacity * value for value in (*colour.tolist(), 1)]
        for side in (1, -1) if x else (1,):
            centre = (SIDE / 2 + side * x * scale - 0.5, (FACE_TOP - z) * scale - 0.5)
            ellipse = centre, (size[0] * scale, size[1] * scale), side * tilt
            cv2.ellipse(canvas, ellipse, rgba, line, cv2.LINE_AA)

    black, white = np.full(3, 0.05), np.full(3, 0.55) + 0.3 * skin
    draw_ellipse(0.044, 0.662, (0.035, 0.03), skin * (1, 0.72, 0.72), rng.uniform(0, 0.5))
    draw_ellipse(_EYE_X, _EYE_Z, (0.04, 0.028), skin * 0.55, rng.uniform(0.15, 0.6))
    if masculine and rng.sample_bernoulli(0.55):
        density = rng.uniform(0.2, 0.95)
        draw_ellipse(0, 0.6, (rng.choice((0.06, 0.15)), 0.095), hair, density)
    canvas = cv2.blur(canvas, (7, 7))
    brow = (rng.uniform(0.032, 0.042), rng.uniform(0.003, 0.008))
    brow_z = rng.uniform(0.712, 0.719)
    draw_ellipse(0.032, brow_z, brow, 0.6 * hair, rng.uniform(0.55, 0.95), rng.uniform(-8, 10))
    lipstick = not masculine and rng.sample_bernoulli(0.3)
    lips = np.array([rng.uniform(0.45, 0.8), 0.18, 0.24]) if lipstick else skin * (0.88, 0.6, 0.65)
    draw_ellipse(0, _MOUTH_Z, (0.047, rng.uniform(0.012, 0.02)), lips, rng.uniform(0.6, 1))
    draw_ellipse(0, _MOUTH_Z, (0.045, 0.002), 0.35 * lips)
    if rng.sample_bernoulli(0.15):
        draw_ellipse(0, _MOUTH_Z, (0.032, 0.005), white)
    draw_ellipse(0.009, 0.652, (0.007, 0.004), 0.3 * skin, 0.7)
    draw_ellipse(_EYE_X, _EYE_Z + 0.0015, (0.028, rng.uniform(0.009, 0.013)), 0.2 * skin)
    draw_ellipse(_EYE_X, _EYE_Z - 0.0005, (0.023, 0.007), white)
    draw_ellipse(_EYE_X, _EYE_Z, (0.01, 0.01), rng.choice((hair * 0.5, black, np.array([0.2, 0.27, 0.3]))))
    if rng.sample_bernoulli(0.22):
        rim, lens = rng.sample_colour() * rng.uniform(0.2, 0.8), (0.05, rng.uniform(0.028, 0.044))
        if rng.sample_bernoulli(0.2):
            draw_ellipse(0.033, _EYE_Z - 0.002, lens, black, 0.95)
        draw_ellipse(0.033, _EYE_Z - 0.002, lens, rim, line=rng.randint(1, 2))
        draw_ellipse(0, _EYE_Z + 0.004, (0.018, 0.003), rim)
        draw_ellipse(0.072, _EYE_Z + 0.005, (0.03, 0.004), rim)
    return canvas


_PALM_LINES = (
    ((0.048, 0.072), (0.01, 0.078), (-0.012, 0.101)),  # heart
    ((-0.038, 0.088), (-0.005, 0.08), (0.03, 0.056)),  # head
    ((-0.038, 0.086), (0.006, 0.068), (-0.002, 0.022)),  # life
    ((0.004, 0.026), (0.006, 0.055), (0.002, 0.088)),  # fate
    ((-0.028, 0.014), (0.0, 0.021), (0.028, 0.014)),  # wrist
    ((-0.028, 0.005), (0.0, 0.008), (0.028, 0.005)),
)
_KNUCKLES = ((-0.025, 0.1), (0.0, 0.1), (0.019, 0.093), (0.036, 0.083))


@cache
def draw_hand_lines(variant: int) -> np.ndarray:
    """Channels: the palm's creases, the back's veins, and the back's tendons about a mid grey."""
    rng = Random(f"hand {variant}")
    t = np.linspace(0, 1, 12)[:, None]

    def draw_curve(
        canvas: np.ndarray, controls: object, control_std: float, grey: float, width: int = 1
    ) -> None:
        a, b, c = np.asarray(controls) + rng.arrays.normal(0, control_std, (3, 2))
        curve = ((1 - t) ** 2 * a + 2 * t * (1 - t) * b + t**2 * c + (HAND_SPAN / 2, -HAND_START)) / HAND_SPAN
        cv2.polylines(canvas, [(16 * SIDE * curve).astype(np.int32)], False, (grey,), width, cv2.LINE_AA, 4)

    creases, veins, tendons = np.zeros((3, SIDE, SIDE), np.uint8)
    for _ in range(24):
        point = rng.uniform(-0.04, 0.04), rng.uniform(0.03, 0.1)
        draw_curve(creases, [point] * 3, 0.007, rng.uniform(25, 70))
    for line, grey in zip(_PALM_LINES, (255, 235, 255, 110, 170, 100), strict=True):
        draw_curve(creases, line, 0.0022, grey * rng.uniform(0.7, 1))
    furrows = cv2.addWeighted(cv2.blur(creases, (2, 2)), 0.8, cv2.GaussianBlur(creases, (0, 0), 2.5), 1.2, 0)
    for x, y in _KNUCKLES:
        controls = (0.3 * x, 0.0), (0.5 * x, 0.05), (x + 0.01, y - 0.018)
        draw_curve(veins, controls, 0.007, rng.uniform(100, 255), 2)
        draw_curve(tendons, ((0.35 * x, 0.035), (0.7 * x, 0.07), (x, y)), 0.001, 255, 3)
    ridges = cv2.GaussianBlur(tendons, (0, 0), 2).astype(np.int16)
    relief = 128 + np.roll(ridges, 2, 1) - np.roll(ridges, -2, 1) + 12 * make_noise(rng.arrays, 16)
    channels = [furrows, cv2.GaussianBlur(veins, (0, 0), 1.5), relief.clip(0, 255), np.zeros_like(veins)]
    return np.dstack(channels).astype(np.uint8)
