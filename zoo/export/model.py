"""An exported file as a model that ONNX Runtime runs on the CPU. Only counting its cost needs torch."""

import json
import math
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from pydantic import TypeAdapter

from hand_bench.backends.onnx_network import OnnxNetwork, describe_runtime
from hand_bench.errors import HandBenchError
from hand_bench.inference.crop import PADDING
from hand_bench.inference.model_interface import (
    DETECTOR,
    ESTIMATOR,
    JOINT_HEAD,
    SEGMENTER,
    Model,
    Outputs,
    Provenance,
)
from hand_bench.inference.sizes import Size
from hand_bench.io.files import StrPath
from hand_bench.schemas import get_schema
from zoo.export.container import Container, Header, format_size

if TYPE_CHECKING:
    from hand_bench.backends.torch_model import TorchModel


def load_exported_model(path: StrPath) -> "ExportedModel":
    """Load a file of any format that `hand-bench export` has written."""
    try:
        container = Container(Path(path).expanduser())
        return (Format1Model if container.format == 1 else ExportedModel)(container)
    except (LookupError, TypeError, ValueError, zlib.error) as error:
        raise HandBenchError(
            f"{path} is damaged, truncated or changed by another tool. Copy or export it again."
        ) from error


class ExportedModel(Model):
    """The networks of an exported file."""

    def __init__(self, container: Container) -> None:
        self.path, self.record, self.format = container.path, container.record, container.format
        self.header = header = TypeAdapter(Header).validate_json(container.metadata["hand_bench.header"])
        self.schema, self.trained_frames = get_schema(self.record.schema), frozenset(header.trained_frames)
        graphs = container.read_networks()
        if self.format == 2:
            is_fixed = header.size and not header.any_size
            name = format_size(header.size) if header.size and is_fixed else SEGMENTER
            graphs[name] = container.extract_network("first_pass")
            if (side := self.crop_side) and not header.any_size:
                graphs[format_size((side, side))] = container.extract_network("second_pass")
        if not graphs:
            raise ValueError("the file holds no network")
        self._networks = {name: OnnxNetwork(graph, self.path) for name, graph in graphs.items()}

    @property
    def network_names(self) -> tuple[str, ...]:
        if DETECTOR in self._networks:
            return DETECTOR, ESTIMATOR
        return (SEGMENTER, JOINT_HEAD) if JOINT_HEAD in self._networks else (SEGMENTER,)

    @property
    def resolution(self) -> int | None:
        return self.record.resolution

    @property
    def crop_side(self) -> int | None:
        return self.record.zoom

    @property
    def runtime(self) -> str:
        return describe_runtime(self.header.precision)

    def input_size(self, image_size: Size) -> Size:
        return self.header.size or super().input_size(image_size)

    def check_can_run(self, size: Size | None, refine: bool) -> None:
        if refine and self.crop_side is None and SEGMENTER in self.network_names:
            raise HandBenchError(
                f"{self.path} has no second pass. Omit --refine, or use the model that it was exported from."
            )
        if size and not self.header.any_size and format_size(size) not in self._networks:
            raise HandBenchError(
                f"{self.path} cannot run at {format_size(size)}. Omit the size, or export the model again "
                f"with --size {format_size(size)}."
            )

    def run_network(self, name: str, images: np.ndarray) -> Outputs:
        return {"logits": self._segment(images)} if name == SEGMENTER else self._networks[name](images)

    def provenance(self) -> Provenance:
        return Provenance(self.record.name, self.record.sha256, self.record.trained_on)

    def count_params(self) -> int:
        return self.build_architecture().count_params()

    def count_gflops(self, size: Size, network: str = SEGMENTER) -> float:
        return self.build_architecture().count_gflops(size, network)

    def _segment(self, images: np.ndarray) -> np.ndarray:
        network = self._networks.get(format_size(images.shape[1:3])) or self._networks.get(SEGMENTER)
        if network is None:
            assert self.header.size
            images, network = _resize(images, self.header.size), self._networks[format_size(self.header.size)]
        if self.format < 3:
            images = images.transpose(0, 3, 1, 2).astype(np.float32, "C") / 255
        (logits,) = network(images).values()
        return logits

    def build_architecture(self) -> "TorchModel":
        """The torch architecture with random weights, which has the cost of the file's networks."""
        import torch

        from zoo.registry import build_model

        with torch.random.fork_rng(devices=[]):
            schema = get_schema(self.header.trained_schema or self.record.schema)
            return build_model(self.record.architecture, schema, **self.record.options).eval()


class Format1Model(ExportedModel):
    """Holds networks of a few fixed sizes, for one image a call. Other sizes are shrunk to fit and padded."""

    def __init__(self, container: Container) -> None:
        super().__init__(container)
        sizes = json.loads(container.metadata["hand_bench.header"])["sizes"]
        self._scene_sizes = [(int(height), int(width)) for height, width in sizes["scenes"]]
        self._enlarges = sizes["fill"]  # whether small images are enlarged to fill a network's input

    def input_size(self, image_size: Size) -> Size:
        size = image_size if self._enlarges else super().input_size(image_size)
        if size in self._scene_sizes:
            return size
        scale = max(min(height / size[0], width / size[1]) for height, width in self._scene_sizes)
        scale = scale if self._enlarges else min(scale, 1)
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

    def _segment(self, images: np.ndarray) -> np.ndarray:
        if len(images) > 1:
            return np.concatenate([self._segment(image[None]) for image in images])
        if format_size(images.shape[1:3]) in self._networks:
            return super()._segment(images)
        if not self._find_enclosing_sizes(images):
            images = _resize(images, self.input_size(images.shape[1:3]))
        height, width = images.shape[1:3]
        rows, columns = min(self._find_enclosing_sizes(images), key=math.prod)
        padding = (0, 0), (0, rows - height), (0, columns - width), (0, 0)
        (logits,) = super()._segment(np.pad(images, padding, constant_values=PADDING))
        return np.stack([cv2.resize(plane, (columns, rows))[:height, :width] for plane in logits])[None]

    def _find_enclosing_sizes(self, images: np.ndarray) -> list[Size]:
        return [size for size in self._scene_sizes if np.greater_equal(size, images.shape[1:3]).all()]


def _resize(images: np.ndarray, size: Size) -> np.ndarray:
    return np.stack([cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA) for image in images])
