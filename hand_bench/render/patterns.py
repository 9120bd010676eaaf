"""Square tiles for cloth, walls and objects: grey patterns, coloured afresh for each use."""

from functools import cache

import cv2
import numpy as np

from hand_bench.render.random import Random

SIDE = 128
_VARIANTS = 48
_Y, _X = np.mgrid[:SIDE, :SIDE].astype(np.float32) / SIDE
_BLEND = np.column_stack([np.interp(np.arange(256), (0, 128, 255), row) for row in np.eye(3)])

CLOTH = {
    "plain": 11,
    "stripes": 2,
    "plaid": 1.3,
    "dots": 0.6,
    "flowers": 1.6,
    "blotches": 1.2,
    "blocks": 0.7,
    "text": 0.5,
}
WALLS = {
    "plain": 9,
    "flowers": 2.5,
    "blotches": 1.2,
    "tiles": 1,
    "stripes": 0.6,
    "wood": 1.2,
    "curtain": 1.5,
    "rough": 1.5,
    "dots": 0.4,
}
OBJECTS = {
    "plain": 6,
    "wood": 4,
    "curtain": 1.5,
    "blocks": 1,
    "text": 1,
    "flowers": 1,
    "blotches": 1,
    "rough": 1,
    "stripes": 0.6,
    "plaid": 0.5,
    "tiles": 0.5,
}


def make_noise(rng: np.random.Generator, finest: float, slope: float = 1, stretch: float = 1) -> np.ndarray:
    """Seamless noise of deviation 1, with up to `finest` waves across; `stretch` draws it out downwards."""
    waves = np.hypot(np.fft.fftfreq(SIDE, 1 / SIDE)[:, None] * stretch, np.arange(SIDE // 2 + 1))
    spectrum = np.exp(-((waves / finest) ** 2)) / waves.clip(1.5) ** slope * (waves > 0)
    field = np.fft.irfft2(spectrum * np.exp(2j * np.pi * rng.random(spectrum.shape)))
    return (field / field.std()).astype(np.float32)


def sample_tile(rng: Random, kind: str, colour: np.ndarray, contrast: float = 1) -> np.ndarray:
    """An RGBA tile that is mostly `colour`."""
    if kind in ("plain", "wood", "curtain", "rough", "hair"):
        depth = rng.loguniform(0.015, 0.2) if kind == "plain" else rng.uniform(0.2, 0.65)
        colours = [colour * (1 - depth), colour, colour * (1 + depth)]
    else:
        colours = [colour, *(colour + contrast * (rng.sample_colour() - colour) for _ in range(2))]
    table = np.full((256, 4), 255, np.uint8)
    table[:, :3] = _BLEND @ (255 * np.clip(colours, 0, 1))
    pixels = table.view(np.uint32).ravel().take(_make_pattern(kind, rng.randrange(_VARIANTS)))
    return pixels.view(np.uint8).reshape(SIDE, SIDE, 4)


@cache
def make_grain(variant: int) -> np.ndarray:
    """Four kinds of noise: two smooth ones for creases, one mottled, one fine."""
    rng = np.random.default_rng(variant)
    folds = make_noise(rng, 14, 0.6, 2.5)
    folds = 1.2 - 1.5 * np.abs(make_noise(rng, 6, 0.5, 2)) + 0.5 * folds
    slopes = [np.roll(folds, 1, axis) - folds for axis in (1, 0)]
    channels = [*slopes, make_noise(rng, 24), make_noise(rng, 60, 0.3)]
    normalized = np.dstack([channel / channel.std() for channel in channels])
    return (128 + 40 * normalized).clip(0, 255).astype(np.uint8)


@cache
def _make_pattern(kind: str, variant: int) -> np.ndarray:
    rng = Random(f"pattern {kind} {variant}")
    arrays, count = rng.arrays, rng.choice((2, 3, 4, 6, 8, 12))
    across, down = _X * count % 1, _Y * count % 1
    if kind in ("plain", "rough"):
        values = 0.5 + 0.2 * make_noise(arrays, 70, rng.uniform(0.3, 1.3))
    elif kind in ("wood", "curtain", "hair"):
        values = 0.5 + 0.2 * make_noise(arrays, 16 if kind == "curtain" else 50, 0.4, rng.uniform(6, 20))
    elif kind == "stripes":
        phase = down if rng.sample_bernoulli(0.6) else across
        values = (phase < rng.uniform(0.15, 0.5)) * 1.0 + 0.5 * (phase > rng.uniform(0.7, 1.3))
    elif kind == "plaid":
        width = rng.uniform(0.2, 0.5)
        values = 0.5 * (across < width) + 0.5 * (down < width) + 0.4 * (np.abs(across - 0.75) < 0.04)
    elif kind == "dots":
        radius = rng.uniform(0.12, 0.4)
        values = np.hypot((across + 0.5 * (_Y * count // 1 % 2)) % 1 - 0.5, down - 0.5) < radius
    elif kind == "tiles":
        shifted = (across + rng.choice((0, 0.5)) * (_Y * count // 1 % 2)) % 1
        values = (np.minimum(shifted, down) < 0.015 * count) + 0.1 + 0.08 * make_noise(arrays, 30)
    elif kind == "blocks":
        blocks = arrays.random((count + 2, count + 2))
        values = cv2.resize(blocks, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST)
    elif kind == "blotches":
        values = 0.5 * (make_noise(arrays, 3 * count, 0.3) > 0.4)
        values = np.where(make_noise(arrays, 3 * count, 0.3) > 0.7, 1, values)
    else:
        values = (_draw_flowers if kind == "flowers" else _draw_text)(rng) / 255
    return cv2.GaussianBlur((255 * np.clip(values, 0, 1)).astype(np.uint8), (3, 3), 0.6)


def _draw_flowers(rng: Random) -> np.ndarray:
    canvas, size = np.zeros((2 * SIDE, 2 * SIDE), np.uint8), rng.uniform(4, 13)
    for _ in range(int(rng.uniform(900, 2600) / size**2)):
        x, y, petals = (rng.uniform(32, 32 + SIDE), rng.uniform(32, 32 + SIDE), rng.choice((1, 2, 5, 6)))
        start, grey = rng.uniform(0, 360), 255 if petals > 2 else 128
        for angle in start + np.arange(petals) * 360 / petals:
            centre = (x + 0.6 * size * np.cos(np.radians(angle)), y + 0.6 * size * np.sin(np.radians(angle)))
            shade = grey * rng.uniform(0.75, 1)
            cv2.ellipse(canvas, (centre, (1.3 * size, 0.55 * size), angle), (shade,), -1, cv2.LINE_AA)
    return canvas.reshape(2, SIDE, 2, SIDE).max((0, 2))


def _draw_text(rng: Random) -> np.ndarray:
    """Rows of strokes that pass for lettering."""
    canvas, top = np.zeros((SIDE, SIDE), np.uint8), 4
    while top + (size := rng.randint(7, 24)) < SIDE:
        grey = rng.choice((128, 255))
        for left in range(rng.randint(2, 30), SIDE - size - rng.randint(0, 24), size):
            stroke = rng.arrays.integers(0, 3, (5, 2)) * (0.3 * size, 0.5 * size) + (left, top)
            cv2.polylines(canvas, [stroke.astype(np.int32)], False, (grey,), 1 + size // 11, cv2.LINE_AA)
        top += size + rng.randint(4, 14)
    return canvas
