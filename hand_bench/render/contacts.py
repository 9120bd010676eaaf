"""Contact targets of a hand: the face, the other hand, or a table.

Everything is given for the left hand, in the body's axes: X to its left, Y to its back, Z up.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hand_bench.render.geometry import Triple, from_rotvec, make_basis, normalize, vector
from hand_bench.render.random import Random


class Contact(NamedTuple):
    keypoint: int
    """The index of the joint that makes contact."""
    offset: Triple
    """Its offset from the head's joint, or from the position that both hands work at."""
    retreat: Triple
    """The direction in which the hand moves after each collision."""
    fingers: Triple
    palm: Triple
    """The directions that the fingers point in and that the palm faces."""
    gestures: Mapping[str, float] | None = None
    """None for any casual gesture."""
    orientation_std: float = 13
    """The deviation of the hand's orientation, in degrees."""

    def sample_axes(self, rng: Random) -> np.ndarray:
        axes = make_basis(vector(*self.fingers), vector(*self.palm))
        return from_rotvec(rng.jitter(self.orientation_std)) @ axes

    def sample_target(self, rng: Random, attempt: int) -> np.ndarray:
        return self.offset + normalize(vector(*self.retreat)) * 0.008 * attempt + rng.jitter(0.008)


_LOOSE_GESTURES = {"relaxed": 3, "half closed": 2, "stop": 1, "open": 1, "free": 1}

_AT_FACE = {
    "call": Contact(4, (0.095, -0.03, 0.0), (1, -0.5, 0), (-0.65, -0.45, 0.6), (-0.6, 0.8, 0), {"call": 1}),
    "ear": Contact(
        10, (0.11, -0.02, 0.0), (1, 0, 0), (-0.1, 0.2, 1), (-1, 0, 0), _LOOSE_GESTURES | {"holding": 5}
    ),
    "lips": Contact(7, (0.0, -0.135, -0.03), (0, -1, 0), (-0.3, 0, 1), (-1, 0.35, 0), {"hush": 1}, 17),
    "chin": Contact(
        10,
        (0.01, -0.12, -0.09),
        (0, -1, -0.7),
        (-0.3, 0, 1),
        (-0.5, 1, 0),
        _LOOSE_GESTURES | {"fist": 5, "gun": 1},
    ),
    "mouth": Contact(10, (0.0, -0.15, -0.02), (0, -1, 0), (-0.7, 0, 0.7), (0, 1, 0), _LOOSE_GESTURES),
    "brow": Contact(8, (0.05, -0.11, 0.07), (0.5, -1, 0), (-0.6, 0, 0.8), (-0.5, 0.6, -0.4), _LOOSE_GESTURES),
}
_TOGETHER = {
    "clasped": Contact(9, (0.03, 0, 0), (1, 0, 0), (-0.5, -1, 0.3), (-1, 0.3, 0), None, 20),
    "raised": Contact(9, (0.025, 0, 0.08), (1, 0, 0), (-0.3, -0.5, 1), (-1, 0, 0), _LOOSE_GESTURES),
    "tips": Contact(8, (0.01, -0.04, 0), (1, 0, 0), (-0.8, -0.7, 0.1), (-0.5, 0.3, -0.6), None, 25),
}
_AT_TABLE = {
    "flat": Contact(9, (0.13, -0.04, 0), (1, 0, 0.3), (-0.4, -1, 0), (-0.25, 0, -1), None, 16),
    "on edge": Contact(9, (0.08, 0, 0.03), (1, 0, 0.3), (-0.7, -1, 0.1), (-1, 0.4, -0.3), None, 22),
    "reaching": Contact(8, (0.06, -0.2, 0), (1, 0, 0.3), (-0.2, -1, -0.25), (-0.3, 0, -1), None, 20),
}
CONTACTS = _AT_FACE | _TOGETHER | _AT_TABLE

CONTACTS_BY_ROLE: dict[str, dict[str, float]] = {
    "touching face": {"call": 3, "ear": 1.5, "lips": 3, "chin": 2, "mouth": 1, "brow": 1},
    "together": {"clasped": 3, "raised": 1, "tips": 2},
    "working": {"flat": 3, "on edge": 3, "reaching": 1.5, "clasped": 1.5, "tips": 1.5},
}


def sample_work_position(rng: Random, role: str) -> np.ndarray:
    """Where both hands work, in front of the trunk."""
    if role == "working":
        return vector(0, rng.uniform(-0.5, -0.36), rng.uniform(0.2, 0.3))
    return vector(0, rng.uniform(-0.38, -0.27), rng.uniform(0.12, 0.42))
