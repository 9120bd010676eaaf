"""One row of a split. Loader workers import this module, so it does not import `datasets`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from hand_bench.data.locations import describe_location, read_location, read_location_image
from hand_bench.io.images import read_image
from hand_bench.io.masks import MaskReading, read_mask
from hand_bench.schemas import Schema

Row = dict[str, Any]


@dataclass(frozen=True)
class Sample:
    """An encoded row, so that a reader decodes only what it needs and errors name the sample."""

    row: Row

    @property
    def id(self) -> str:
        return str(self.row["id"])

    def image_bytes(self) -> bytes:
        return self._read_cell("image")

    def mask_bytes(self) -> bytes:
        return self._read_cell("mask")

    def image(self) -> Image.Image:
        cell = self.row["image"]
        return (
            read_image(cell["bytes"], self._describe_cell("image"))
            if cell["bytes"]
            else read_location_image(cell["path"])
        )

    def mask(self, schema: Schema | None = None, masks: MaskReading | None = None) -> np.ndarray:
        return read_mask(self._read_cell("mask"), schema, self._describe_cell("mask"), masks=masks)

    def _read_cell(self, column: str) -> bytes:
        return self.row[column]["bytes"] or read_location(self.row[column]["path"])

    def _describe_cell(self, column: str) -> str:
        cell = self.row[column]
        return f"The {column} of {self.id}" if cell["bytes"] else describe_location(cell["path"])
