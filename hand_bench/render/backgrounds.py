"""A directory of real images, used as backgrounds and as clothing textures."""

import math
from pathlib import Path

import cv2
import numpy as np

from hand_bench.errors import HandBenchError
from hand_bench.io.files import StrPath, list_files
from hand_bench.io.images import IMAGE_SUFFIXES, read_image
from hand_bench.render.random import Random
from hand_bench.runtime.terminal import track_progress
from hand_bench.runtime.threads import thread_map

MAX_IMAGE_COUNT = 1000
_MAX_PIXELS = 48_000_000  # 256 MB, with the smaller copies
_LONGER_SIDE = 640


class Backgrounds:
    """The images in a directory tree. People in them would be labelled background.

    They are read once and shrunk to fit 256 MB. Of more than 1,000, an evenly spaced 1,000 are used.
    """

    def __init__(self, folder: StrPath) -> None:
        directory = Path(folder).expanduser()
        if not directory.is_dir():
            raise HandBenchError(
                f"{directory} is not a directory. Give a directory of images as backgrounds."
            )
        paths = list_files(directory, IMAGE_SUFFIXES, recursive=True)
        if not paths:
            raise HandBenchError(f"{directory} has no images. Add some ({', '.join(IMAGE_SUFFIXES)}).")
        count = min(len(paths), MAX_IMAGE_COUNT)
        side = min(_LONGER_SIDE, math.isqrt(_MAX_PIXELS // count))

        def read_pyramid(index: int) -> list[np.ndarray]:
            image = read_image(paths[index * len(paths) // count])
            # The limit on the longer side must leave the shorter one at least one pixel.
            longest = max(side, math.ceil(max(image.size) / min(image.size)))
            image.thumbnail((longest, longest))
            image = image.convert("RGBA")
            return [np.asarray(image.reduce(factor)) for factor in (1, 2, 4)]

        pyramids = thread_map(read_pyramid, range(count))
        self._pyramids = list(track_progress(pyramids, "Reading backgrounds", count))

    def __len__(self) -> int:
        return len(self._pyramids)

    def view(self, rng: Random, size: tuple[int, int], roll: float = 0) -> np.ndarray:
        """A random crop of an image at (height, width), perhaps mirrored and recoloured, as RGBA."""
        levels = rng.choice(self._pyramids)
        span = rng.loguniform(0.45, 1.4) * min(levels[0].shape[:2]) / math.sqrt(size[0] * size[1])
        level = min(max(int(math.log2(span) + 0.4), 0), 2)
        image, span = levels[level], span / 2**level
        extent, target_size = np.array(image.shape[1::-1]), np.array(size[::-1])
        centre = extent / 2 + (extent - span * target_size).clip(0) * rng.arrays.uniform(-0.5, 0.5, 2)
        angle = math.radians(roll + (rng.uniform(0, 360) if rng.sample_bernoulli(0.15) else 0))
        axes = span * np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        axes[:, 0] *= rng.sample_sign()
        matrix = np.column_stack([axes, centre - axes @ target_size / 2])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        view = cv2.warpAffine(image, matrix, size[::-1], flags=flags, borderMode=cv2.BORDER_REFLECT)
        mixing, saturation = np.eye(4), rng.uniform(0.3, 1.15)
        order = rng.sample(range(3), 3) if rng.sample_bernoulli(0.3) else [0, 1, 2]
        gains = np.exp(rng.jitter(0.07))[:, None]
        mixing[:3, :3] = (saturation * np.eye(3)[order] + (1 - saturation) / 3) * gains
        return cv2.transform(view, mixing)
