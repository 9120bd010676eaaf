"""The one source of randomness of a frame."""

import colorsys
import random
from collections.abc import Mapping

import numpy as np


class Random(random.Random):
    """Python's generator, which is quicker than NumPy's for single values, with NumPy's for arrays."""

    def __init__(self, key: str) -> None:
        super().__init__(key)
        self.arrays = np.random.default_rng(self.getrandbits(128))

    def sample_bernoulli(self, probability: float) -> bool:
        """True with this probability. 0 does not advance the RNG, so a disabled feature changes no sample."""
        return probability > 0 and self.random() < probability

    def sample_sign(self) -> int:
        return self.choice((-1, 1))

    def sample_weighted[T](self, weights: Mapping[T, float]) -> T:
        left = self.random() * sum(weights.values())
        for option, weight in weights.items():
            left -= weight
            if left < 0:
                return option
        return max(weights, key=weights.__getitem__)  # rounding

    def loguniform(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return low * (high / low) ** self.random()

    def jitter(self, deviation: float) -> np.ndarray:
        return self.arrays.normal(0, deviation, 3)

    def sample_colour(self) -> np.ndarray:
        """RGB in [0, 1] of a manufactured object: often black, white, grey or brown."""
        kind = self.sample_weighted({"dark": 3, "white": 2, "muted": 3, "vivid": 2.5, "brown": 1.5})
        if kind == "brown":
            return self.sample_brown()
        saturation, value = {
            "dark": ((0, 0.5), (0.08, 0.28)),
            "white": ((0, 0.12), (0.75, 0.97)),
            "muted": ((0, 0.45), (0.3, 0.85)),
            "vivid": ((0.5, 0.92), (0.35, 0.95)),
        }[kind]
        return from_hsv(self.random(), self.uniform(*saturation), self.uniform(*value))

    def sample_brown(self) -> np.ndarray:
        """Wood, cardboard and beige: the colours most easily taken for skin."""
        value = self.uniform(0.25, 0.92)
        return from_hsv(self.uniform(0.02, 0.11), self.uniform(0.5, 1) * (1.05 - 0.6 * value), value)


def from_hsv(hue: float, saturation: float, value: float) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value))
