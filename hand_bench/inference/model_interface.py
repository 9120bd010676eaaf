"""What the pipeline and the evaluator need of a model, whichever runtime executes its networks.

A network is a function from N x H x W x 3 uint8 RGB images to named float32 arrays:

- `SEGMENTER`, at any size: `logits` N x C x h x w.
- `DETECTOR`, with sides divisible by 32: `roi_maps` N x 6 x H/8 x W/8 and `person_logits` N x 1 x H/4 x W/4.
- `ESTIMATOR`, on upright 160 x 160 crops: `joints` N x 21 x 3, with x and y from -1 to 1 across the crop; the
  probabilities `visibility` N x 21, `presence` N, `right` N and `facing` N; `mask_logits` N x 9 x 80 x 80.
- `JOINT_HEAD`, on upright 168 x 168 crops: the outputs of `ESTIMATOR` without `mask_logits`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hand_bench.errors import HandBenchError
from hand_bench.inference.sizes import Size, compute_working_size
from hand_bench.schemas import Schema

SEGMENTER, JOINT_HEAD, DETECTOR, ESTIMATOR = "segmenter", "joint_head", "detector", "estimator"

Outputs = dict[str, np.ndarray]
Normalisation = str | tuple[Sequence[float], Sequence[float]]
"""The input of a module from outside the zoo: a name, or three means and three deviations."""


@dataclass(frozen=True)
class Provenance:
    """What a result records about the weights that produced it."""

    name: str
    weights_sha256: str
    trained_on: list[str] | None = None
    """The names of the training datasets, or None if they are unknown."""


class Model(ABC):
    """Networks, with the metadata needed to run them on any image and to report their score."""

    schema: Schema
    trained_frames: frozenset[str] = frozenset()
    """The hashes of the frames that the weights were trained on."""

    @abstractmethod
    def run_network(self, name: str, images: np.ndarray) -> Outputs:
        """Run one of `network_names` on N x H x W x 3 uint8 images, N >= 1. It must be thread-safe."""

    @abstractmethod
    def provenance(self) -> Provenance:
        """The name and hash of the current weights."""

    @abstractmethod
    def count_params(self) -> int:
        """The number of parameters that computing a mask uses."""

    @abstractmethod
    def count_gflops(self, size: Size, network: str = SEGMENTER) -> float:
        """10^9 multiply-adds of `network` on one input of `size`. Raises if they cannot be counted."""

    @property
    @abstractmethod
    def runtime(self) -> str:
        """The library and the precision, such as "torch 2.14.1, float32"."""

    @property
    def network_names(self) -> tuple[str, ...]:
        """`(SEGMENTER,)`, `(SEGMENTER, JOINT_HEAD)` or `(DETECTOR, ESTIMATOR)`."""
        return (SEGMENTER,)

    @property
    def resolution(self) -> int | None:
        """The working resolution: images are scaled to the area of a square of this side."""
        return None

    @property
    def crop_side(self) -> int | None:
        """The side of the hand crops that the weights were trained on, if any."""
        return None

    def input_size(self, image_size: Size) -> Size:
        """The input size of the first pass for an image of `image_size`, unless the user sets one."""
        return compute_working_size(image_size, self.resolution) if self.resolution else image_size

    def check_can_run(self, size: Size | None, refine: bool) -> None:  # noqa: B027
        """Raise if the model cannot run at the user's `size`, or cannot `refine`."""

    def move_to(self, device: str | None) -> None:
        """Run on `device` from now on. None selects the fastest available one."""
        if device not in (None, "cpu"):
            raise HandBenchError(f"This model runs only on the CPU ({self.runtime}), got device={device!r}.")
