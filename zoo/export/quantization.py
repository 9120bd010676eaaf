"""Quantizing a float32 network to int8."""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from hand_bench.backends.onnx_network import OnnxNetwork
from zoo.export.tracing import NETWORK_INPUT, suppress_diagnostics

_BETWEEN_CONVOLUTIONS = ("Add", "Relu", "Concat")
_FASTHAND_STEM_NODE_COUNT = 5
_MAX_PEAK_RATIO = 100
"""Above this ratio of peak to typical value, 256 levels leave the typical values only one or two."""


class _Reader(CalibrationDataReader):
    def __init__(self, batches: Sequence[np.ndarray]) -> None:
        self.feeds = ({NETWORK_INPUT: batch} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantize_network(
    network: onnx.ModelProto, batches: Sequence[np.ndarray], class_count: int
) -> onnx.ModelProto:
    """Return the network with its expensive layers in int8, calibrated on N x H x W x 3 uint8 batches."""
    return _quantize_nodes(network, batches, _select_nodes(network, batches, class_count))


def quantize_fasthand_network(network: onnx.ModelProto, batches: Sequence[np.ndarray]) -> onnx.ModelProto:
    """Quantize everything between the stem, which would double the error, and the output layers."""
    operators = ("Conv", "Clip", "Resize", *_BETWEEN_CONVOLUTIONS)
    hidden = _find_hidden_values(network.graph)
    nodes = [node for node in network.graph.node if node.op_type in operators and node.output[0] in hidden]
    return _quantize_nodes(network, batches, nodes[_FASTHAND_STEM_NODE_COUNT:])


def _quantize_nodes(
    network: onnx.ModelProto, batches: Sequence[np.ndarray], nodes: list[onnx.NodeProto]
) -> onnx.ModelProto:
    if not nodes:  # the quantizer reads an empty list as all nodes
        return network
    with tempfile.TemporaryDirectory() as directory, suppress_diagnostics():
        source, target = Path(directory, "float32.onnx"), Path(directory, "int8.onnx")
        onnx.save(network, source)
        quantize_static(
            source,
            target,
            _Reader(batches),
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            activation_type=QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # 7-bit weights: without VNNI, x86 adds pairs of products in 16 bits
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )
        return onnx.load(target)


def _select_nodes(
    network: onnx.ModelProto, batches: Sequence[np.ndarray], class_count: int
) -> list[onnx.NodeProto]:
    """Select the expensive convolutions and linear layers, and the nodes that only connect convolutions.

    Output layers and attention gates stay in float32: they are cheap, and the result is sensitive to them.
    So do layers with outliers, which multiplicative attention can produce.
    """
    graph = network.graph
    shapes = {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*graph.value_info, *graph.output)
    }
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    candidates: dict[str, list[str]] = {}
    hidden = _find_hidden_values(graph)
    for node in graph.node:
        if node.op_type == "Conv":
            _, channels, *area = shapes[node.output[0]]
            if node.output[0] in hidden and channels not in (1, class_count) and area != [1, 1]:
                candidates[node.name] = [node.input[0], node.output[0]]
        elif node.op_type == "MatMul" and weights.get(node.input[1], [class_count])[-1] != class_count:
            candidates[node.name] = [node.input[0]]
    outliers = _find_outlier_tensors(network, batches, sorted(set().union(*candidates.values())))
    nodes, quantized = [], set[str]()
    for node in graph.node:
        connects = node.op_type in _BETWEEN_CONVOLUTIONS and quantized.issuperset(node.input)
        if (connects or node.name in candidates) and outliers.isdisjoint([*node.input, *node.output]):
            nodes.append(node)
            quantized.update(node.output if node.op_type != "MatMul" else ())
    return nodes


def _find_hidden_values(graph: onnx.GraphProto) -> set[str]:
    """Name the values that a later convolution depends on."""
    names: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "Conv" or (node.op_type != "Shape" and not names.isdisjoint(node.output)):
            names.update(node.input)
    return names


def _find_outlier_tensors(
    network: onnx.ModelProto, batches: Sequence[np.ndarray], names: Sequence[str]
) -> set[str]:
    """Name the tensors whose peak in any batch far exceeds their root mean square in the median batch."""
    if not names:
        return set()
    probe, outputs = copy.deepcopy(network), []
    for name in names:
        for operator in ("ReduceMax", "ReduceMin", "ReduceL2", "Size"):
            outputs.append(f"{name}:{operator}")
            probe.graph.node.append(make_node(operator, [name], [outputs[-1]]))
            probe.graph.output.add(name=outputs[-1])
    run_probe = OnnxNetwork(probe.SerializeToString(), "The network", outputs)
    statistics = [[value.item() for value in run_probe(batch).values()] for batch in batches]
    maximum, minimum, norm, count = np.reshape(statistics, (len(batches), -1, 4)).transpose(2, 0, 1)
    peaks, typical = np.maximum(maximum, -minimum).max(0), np.median(norm / np.sqrt(count), 0)
    return set(np.compress(peaks > _MAX_PEAK_RATIO * typical, names).tolist())
