"""The ONNX graphs that `scripts/bundle_weights.py` writes for `fasthand`. They need no torch or pydantic."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hand_bench.backends.onnx_network import OnnxNetwork, describe_runtime
from hand_bench.inference.model_interface import DETECTOR, ESTIMATOR, SEGMENTER, Model, Outputs, Provenance
from hand_bench.inference.sizes import Size
from hand_bench.schemas import get_schema
from zoo.registry import build_model

if TYPE_CHECKING:
    from zoo.record import Record


class ShippedGraphs(Model):
    """The weight set in `directory`, run by ONNX Runtime from `detector.onnx` and `estimator.onnx`."""

    def __init__(self, directory: Path) -> None:
        self._record_text = (directory / "config.json").read_bytes()
        self._fields = json.loads(self._record_text)
        self.schema = get_schema(self._fields["schema"]["name"])
        self._paths = {name: directory / f"{name}.onnx" for name in (DETECTOR, ESTIMATOR)}
        self._networks = {name: OnnxNetwork(path, path) for name, path in self._paths.items()}

    def run_network(self, name: str, images: np.ndarray) -> Outputs:
        return self._networks[name](images)

    @property
    def record(self) -> "Record":
        from zoo.record import Record

        return Record.from_json(self._record_text, self._fields["name"])

    def provenance(self) -> Provenance:
        record = self.record
        return Provenance(record.name, record.sha256, record.trained_on)

    def count_params(self) -> int:
        return build_model(self._fields["architecture"]).count_params()

    def count_gflops(self, size: Size, network: str = SEGMENTER) -> float:
        return build_model(self._fields["architecture"]).count_gflops(size, network)

    @property
    def runtime(self) -> str:
        return describe_runtime(
            "int8" if b"QuantizeLinear" in self._paths[DETECTOR].read_bytes() else "float32"
        )

    @property
    def network_names(self) -> tuple[str, ...]:
        return tuple(self._networks)

    @property
    def resolution(self) -> int | None:
        return self._fields["resolution"]

    @property
    def crop_side(self) -> int | None:
        return self._fields["zoom"]

    def __repr__(self) -> str:
        return f"ShippedGraphs(weights={self._fields['name']!r}, trained_on={self.record.trained_on})"
