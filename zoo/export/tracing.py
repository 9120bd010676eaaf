"""Tracing a model's networks with torch's ONNX exporter, and checking each trace against torch."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from hand_bench.backends.onnx_network import OnnxNetwork
from hand_bench.backends.torch_model import TorchModel
from hand_bench.errors import HandBenchError
from hand_bench.inference.model_interface import DETECTOR, SEGMENTER
from hand_bench.inference.sizes import Size
from zoo.export.container import OPSET, format_size

NETWORK_INPUT = "images"
# A trace uses the first size and is checked at the others. torch treats a length of 1 as a constant and keeps
# the branch that the example took, so the example is large and odd, and the others are small or divisible.
_SIZES = {
    SEGMENTER: [(203, 269), (64, 64), (160, 112), (75, 130)],
    DETECTOR: [(224, 288), (64, 64), (160, 96)],
}
_TOLERANCE = 0.01
"""The largest error allowed in 99% of an output's values, as a fraction of their standard deviation."""


class TraceError(HandBenchError):
    """The network has no ONNX form that agrees with torch."""


class _Network(nn.Module):
    def __init__(self, model: TorchModel, name: str) -> None:
        super().__init__()
        self.model, self.name = model, name

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.model.compute_outputs(self.name, images).values())


def trace_network(model: TorchModel, name: str = SEGMENTER, size: Size | None = None) -> onnx.ModelProto:
    """Return a float32 CPU model's network for any batch size, and for any image size if `size` is None."""
    example_size, *checked_sizes = [size] * 3 if size else _SIZES[name]
    example = np.zeros((2, *example_size, 3), np.uint8)
    try:
        with suppress_diagnostics():
            program = torch.onnx.export(
                _Network(model, name).eval(),
                (torch.from_numpy(example),),
                dynamic_shapes=(dict.fromkeys((0,) if size else (0, 1, 2), torch.export.Dim.DYNAMIC),),
                input_names=[NETWORK_INPUT],
                output_names=list(model.run_network(name, example[:1])),
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        traced = program.model_proto
        _check_trace(OnnxNetwork(traced.SerializeToString(), "its trace"), model, name, checked_sizes)
    except Exception as error:  # the model's code, the exporter and the runtime have no other common base
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise TraceError(f"The network cannot be exported to ONNX: {cause}") from error
    return traced


def _check_trace(traced: OnnxNetwork, model: TorchModel, name: str, sizes: list[Size]) -> None:
    rng = np.random.default_rng(0)
    for count, size in zip((3, 1, 1), sizes, strict=False):
        images = rng.integers(0, 256, (count, *size, 3), np.uint8)
        outputs = traced(images)
        for key, expected in model.run_network(name, images).items():
            actual, tolerance = outputs[key], _TOLERANCE * expected.std() + 1e-4 * abs(expected).max()
            if actual.shape != expected.shape or np.mean(abs(actual - expected) <= tolerance) < 0.99:
                raise ValueError(f"its trace does not give torch's {key} at {format_size(size)}.")


@contextmanager
def suppress_diagnostics() -> Iterator[None]:
    """Hide the warnings and partial graphs that the exporter and the quantizer print."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous_level)
