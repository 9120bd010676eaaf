"""The one definition of a segmenter's hand crop, for inference, training and the renderer."""

import math

MARGIN = 1.6
"""A crop's side divided by the longer side of its hand's box."""
PADDING = 128
"""The grey level of a crop where it extends past the image."""
CENTRE_JITTER = 0.09
"""In training, the standard deviation of a crop's center, as a fraction of its hand's longer side."""


def compute_training_margin(normal: float) -> float:
    """A margin near `MARGIN` for one training crop, given a sample of the standard normal distribution."""
    return min(max(1.7 * math.exp(0.17 * normal), 1.2), 2.5)
