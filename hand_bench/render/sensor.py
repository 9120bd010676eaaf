"""Sensor effects: blur, colour, exposure, noise, sharpening and JPEG."""

import math
from functools import cache

import cv2
import numpy as np

from hand_bench.render.random import Random

_LEVELS = np.linspace(0, 1, 256)[:, None]
_NOISE_SIDE = 512


def apply_sensor_effects(
    rng: Random, pixels: np.ndarray, *, gain: float, detail: float = 1, heavy_blur: bool = False
) -> np.ndarray:
    """RGBA to the finished RGB. A `detail` below 1 is the scale at which the effects are applied."""
    height, width = pixels.shape[:2]
    image = cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)
    if detail < 1:
        smaller = (max(8, round(width * detail)), max(8, round(height * detail)))
        image = cv2.resize(cv2.GaussianBlur(image, (0, 0), 0.3 / detail), smaller)
    image = _apply_colour_response(rng, _apply_blur(rng, image, heavy_blur), gain)
    deviation = 0.6 + 5.5 * min(gain, 1) * rng.random() ** 3
    if rng.sample_bernoulli(0.75):
        image = cv2.addWeighted(image, 1, _sample_noise(rng, image.shape), deviation / 32, -4 * deviation)
    if rng.sample_bernoulli(0.2):
        amount = rng.uniform(0.3, 1)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (5, 5), 1.2), -amount, 0)
    if rng.sample_bernoulli(0.4):
        file = cv2.imencode(".jpg", image[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, rng.randint(45, 95)))[1]
        image = cv2.cvtColor(np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)
    return cv2.resize(image, (width, height)) if detail < 1 else image


def sample_exposure(rng: Random, pixels: np.ndarray, hands: np.ndarray, *, dim: bool, dark: bool) -> float:
    """A gain at random, within what leaves the hands (a mask) neither black nor burnt out."""
    gain = rng.uniform(0.38, 0.85) if dim else math.exp(rng.gauss(0.03, 0.1))
    level = sum(cv2.mean(pixels, hands)[:3]) / 3 or 128
    if dark:
        return min(rng.uniform(16, 40) / level, 1)
    return min(max(gain, rng.uniform(38, 62 if dim else 85) / level), 218 / level, 1.7)


def _apply_blur(rng: Random, image: np.ndarray, heavy: bool) -> np.ndarray:
    pixel = max(math.sqrt(image.shape[0] * image.shape[1]) / 256, 0.7) * (2.5 if heavy else 1)
    kind = rng.sample_weighted(
        {"focus": 1, "motion": 2} if heavy else {"none": 5.5, "focus": 3.5, "motion": 1}
    )
    amount, angle = rng.random(), rng.uniform(0, math.pi)
    if kind == "focus":
        return cv2.GaussianBlur(image, (0, 0), pixel * (0.5 + 0.9 * amount**2))
    if kind == "motion":
        radius = pixel * (1 + 2.5 * amount)
        half = math.ceil(radius)
        path = np.rint(half + np.outer(np.linspace(-radius, radius, 32), (math.sin(angle), math.cos(angle))))
        weights = np.zeros((2 * half + 1, 2 * half + 1), np.float32)
        np.add.at(weights, tuple(path.astype(int).T), 1 / 32)
        return cv2.filter2D(image, -1, weights)
    return image


def _apply_colour_response(rng: Random, image: np.ndarray, gain: float) -> np.ndarray:
    saturation = 0.0 if rng.sample_bernoulli(0.005) else rng.uniform(0.62, 1.15)
    warmth, magenta = rng.gauss(0, 0.055), rng.gauss(0.005, 0.022)
    balance = gain * np.exp([warmth, -magenta, -warmth])
    mixing = (saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.55, 0.15])) * balance[:, None]
    curve = _LEVELS ** math.exp(rng.gauss(0, 0.13))
    curve += rng.uniform(-0.2, 0.1 if gain < 0.8 else 0.5) * (curve * curve * (3 - 2 * curve) - curve)
    haze = rng.uniform(0, 0.2) * gain if rng.sample_bernoulli(0.25) else 0
    return cv2.LUT(cv2.transform(image, mixing), (255 * (haze + (1 - haze) * curve) + 0.5).astype(np.uint8))


@cache
def _make_noise_texture() -> np.ndarray:
    """Deviation 32 about 128, mostly in brightness."""
    rng = np.random.default_rng(0)
    grey, colour = (rng.standard_normal((_NOISE_SIDE, _NOISE_SIDE, depth), np.float32) for depth in (1, 3))
    return (128.5 + 28 * grey + 45 * cv2.blur(colour, (3, 3))).clip(0, 255).astype(np.uint8)


def _sample_noise(rng: Random, shape: tuple[int, ...]) -> np.ndarray:
    top, left = rng.randrange(192), rng.randrange(192)
    part = _make_noise_texture()[top : top + shape[0], left : left + shape[1]]
    return cv2.copyMakeBorder(part, 0, shape[0] - part.shape[0], 0, shape[1] - part.shape[1], cv2.BORDER_WRAP)
