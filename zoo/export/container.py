"""The layout of exported files of every format, and reading them without the `onnx` package.

The main graph is for other runtimes. `HandParser` runs the bare networks, which formats 1 and 3 store in the
metadata and format 2 inside the main graph. A weight is named after its hash, so the graphs share one copy
and corruption is detected on loading.
"""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hand_bench.errors import HandBenchError
from hand_bench.inference.sizes import Size
from zoo.export.protobuf import decode_message, encode_message
from zoo.record import Record

FORMAT = 3
OPSET = 18
IR_VERSION = 8  # the oldest that has OPSET, for older runtimes
NETWORK_KEY = "hand_bench.network."
_MAX_FILE_BYTES = 2**31 - 1
_MAX_NETWORK_BYTES = 2**28

# Field numbers in onnx.proto.
_MODEL_IR_VERSION, _MODEL_GRAPH, _MODEL_OPSET, _MODEL_METADATA = 1, 7, 8, 14
_GRAPH_NODE, _GRAPH_NAME, _GRAPH_INITIALIZER, _GRAPH_INPUT, _GRAPH_OUTPUT = 1, 2, 5, 11, 12
_TENSOR_DIMS, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_DATA = 1, 2, 8, 9
_NODE_OUTPUT = 2


@dataclass(frozen=True, kw_only=True)
class Header:
    """The value of the metadata key `hand_bench.header`."""

    precision: Literal["float32", "int8"]
    frame: Size | None
    """The only image size that the main graph accepts, if it is fixed."""
    size: Size | None = None
    """The input size of the first pass, if it is fixed."""
    any_size: bool = False
    """Whether one network runs at every size. Otherwise each pass has a network of a fixed size."""
    trained_schema: dict[str, Any] | None = None
    """The classes of the weights before any merge."""
    trained_frames: list[str]


def format_size(size: Size) -> str:
    """Return "HxW", which is also the name of a segmentation network of that fixed size."""
    return f"{size[0]}x{size[1]}"


def compute_weight_name(data_type: int, dims: Iterable[int], data: bytes | memoryview) -> str:
    digest = hashlib.sha256(f"{data_type} {list(dims)}".encode())
    digest.update(data)
    return f"weight_{digest.hexdigest()[:16]}"


class Container:
    """An exported file's metadata and networks. Corruption raises `ValueError` or `LookupError`."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise HandBenchError(f"{path} does not exist. Create it with `hand-bench export`.")
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise HandBenchError(f"{path} exceeds the limit of 2 GB for an ONNX file.")
        data = path.read_bytes()
        model = decode_message(data)
        self.path, self._graph = path, decode_message(model[_MODEL_GRAPH][0])
        entries = map(decode_message, model[_MODEL_METADATA])
        self.metadata = {b"".join(entry[1]).decode(): b"".join(entry[2]).decode() for entry in entries}
        if "hand_bench.format" not in self.metadata:
            raise HandBenchError(
                f"{path} was not written by `hand-bench export`, so its input and classes are unknown. To "
                "score it, pass hand_bench.evaluate a function that runs it."
            )
        self.format = int(self.metadata["hand_bench.format"])
        if not 1 <= self.format <= FORMAT:
            raise HandBenchError(
                f"{path} has format {self.format}, but this hand-bench reads up to {FORMAT}. Upgrade it."
            )
        record = Record.from_json(self.metadata["hand_bench.record"], path)
        self.record = record.replace(sha256=hashlib.sha256(data).hexdigest(), state_sha256="")

    def read_networks(self) -> dict[str, bytes]:
        """Return each network in the metadata as a serialized model, by name."""
        networks = {}
        for key, text in self.metadata.items():
            if key.startswith(NETWORK_KEY):
                inflater = zlib.decompressobj()
                graph = inflater.decompress(base64.b64decode(text), _MAX_NETWORK_BYTES)
                if not inflater.eof:
                    raise ValueError(f"{key} is truncated or too large")
                networks[key.removeprefix(NETWORK_KEY)] = self._build_model(graph)
        return networks

    def extract_network(self, pass_name: str) -> bytes:
        """Return the network of one pass of a format 2 graph, in which `pass_name` prefixes its values."""
        prefix = f"{pass_name}/".encode()
        outputs = [bytes(decode_message(node)[_NODE_OUTPUT][0]) for node in self._graph[_GRAPH_NODE]]
        start = outputs.index(prefix + b"network_input") + 1
        nodes = zip(self._graph[_GRAPH_NODE][start:], outputs[start:], strict=True)
        float_tensor = encode_message({1: [encode_message({1: [1]})]})
        graph = {
            _GRAPH_NODE: [node for node, output in nodes if output.startswith(prefix)],
            _GRAPH_NAME: [prefix],
            _GRAPH_INPUT: [encode_message({1: [prefix + b"network_input"], 2: [float_tensor]})],
            _GRAPH_OUTPUT: [encode_message({1: [prefix + b"logits"], 2: [float_tensor]})],
        }
        return self._build_model(encode_message(graph))

    def _build_model(self, graph: bytes) -> bytes:
        """Add the main graph's weights that `graph` refers to. Concatenating two messages merges them."""
        own, shared = (
            {bytes(decode_message(tensor)[_TENSOR_NAME][0]): tensor for tensor in fields[_GRAPH_INITIALIZER]}
            for fields in (decode_message(graph), self._graph)
        )
        names = sorted(set(re.findall(rb"weight_[0-9a-f]{16}", graph)) - own.keys())
        for name in names:
            tensor = decode_message(shared[name])
            data = tensor[_TENSOR_DATA][0] if tensor[_TENSOR_DATA] else b""
            if compute_weight_name(tensor[_TENSOR_TYPE][0], tensor[_TENSOR_DIMS], data) != name.decode():
                raise ValueError(f"{name!r} does not match its hash")
        graph += encode_message({_GRAPH_INITIALIZER: [shared[name] for name in names]})
        opset = encode_message({2: [OPSET]})
        return encode_message({_MODEL_IR_VERSION: [IR_VERSION], _MODEL_OPSET: [opset], _MODEL_GRAPH: [graph]})
