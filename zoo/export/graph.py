"""Building an exported file: a plain one-pass graph around a traced network, and its metadata."""

import base64
import json
import zlib
from collections.abc import Mapping

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper
from PIL import Image
from pydantic import TypeAdapter

from hand_bench.inference.sizes import MAX_UNRECORDED_RESOLUTION, SIDES, Size
from hand_bench.schemas import Schema
from zoo.export.container import FORMAT, IR_VERSION, NETWORK_KEY, OPSET, Header, compute_weight_name
from zoo.record import Record

_MAX_ARGMAX_PIXELS = 2**21
"""The logits of a larger image would take gigabytes, so its mask is computed at this area and enlarged."""

_PREPARE = """
image_size = Shape<end=2>(image)
sides = Cast<to=1>(image_size)
area = ReduceProd(sides)
floats = Cast<to=1>(image)
planes = Transpose<perm=[2, 0, 1]>(floats)
batch = Unsqueeze(planes, zero)
"""
# The rule of `compute_working_size`, for images larger than `max_unscaled_area`.
_COMPUTE_INPUT_SIZE = """
mean_side = Sqrt(area)
scale = Div(resolution, mean_side)
scaled = Mul(sides, scale)
cells = Div(scaled, sixteen)
whole_cells = Round(cells)
rounded = Mul(whole_cells, sixteen)
working = Clip(rounded, min_side, max_side)
is_scaled = Greater(area, max_unscaled_area)
input_sides = Where(is_scaled, working, sides)
input_size = Cast<to=7>(input_sides)
"""
_RESIZE = """
input_shape = Concat<axis=0>(one_rgb, input_size)
resized = Resize<mode="linear", antialias=1>(batch, "", "", input_shape)
"""
# OpenVINO ignores `antialias`, so a file of a fixed size holds the filter as two matrices.
_RESIZE_FIXED = """
narrowed = MatMul(batch, column_filter)
resized = MatMul(row_filter, narrowed)
"""
_MAKE_IMAGES = """
levels = Round(resized)
pixels = Transpose<perm=[0, 2, 3, 1]>(levels)
images = Cast<to=2>(pixels)
"""
_COMPUTE_MASK = """
area_ratio = Div(max_argmax_area, area)
side_ratio = Sqrt(area_ratio)
reduced = Mul(sides, side_ratio)
whole_reduced = Ceil(reduced)
argmax_sides = Min(sides, whole_reduced)
argmax_size = Cast<to=7>(argmax_sides)
argmax_shape = Concat<axis=0>(one_classes, argmax_size)
fine_logits = Resize<mode="linear">(logits, "", "", argmax_shape)
ids = ArgMax<axis=1>(fine_logits)
small_mask = Cast<to=1>(ids)
mask_shape = Concat<axis=0>(one_one, image_size)
full_mask = Resize<mode="nearest">(small_mask, "", "", mask_shape)
mask_plane = Reshape(full_mask, image_size)
mask = Cast<to=2>(mask_plane)
colours = Identity(palette)
"""


def build_mask_graph(
    network: onnx.GraphProto, schema: Schema, frame: Size | None, size: Size | None, resolution: int | None
) -> onnx.GraphProto:
    """Return the graph from `image` to `mask`, `logits` and `colours`.

    Args:
        network: The result of `normalize_graph` for a segmentation network.
        schema: The classes of its logits.
        frame: The only image size to accept, if any. It requires `size`.
        size: The network's input size. By default it follows from the image's size and `resolution`.
        resolution: The working resolution. Without one, only large images are scaled.
    """
    constants = {"zero": [0], "one_one": [1, 1], "one_rgb": [1, 3], "one_classes": [1, len(schema)]}
    floats = {"max_argmax_area": _MAX_ARGMAX_PIXELS, "sixteen": 16, "min_side": 32, "max_side": SIDES[-1]}
    floats["resolution"] = resolution or MAX_UNRECORDED_RESOLUTION
    floats["max_unscaled_area"] = 0 if resolution else MAX_UNRECORDED_RESOLUTION**2
    arrays = {name: np.array(value, np.int64) for name, value in constants.items()}
    arrays |= {name: np.array(value, np.float32) for name, value in floats.items()}
    arrays["palette"] = schema.palette[: len(schema)]
    resize = _COMPUTE_INPUT_SIZE + _RESIZE
    if frame and size:
        resize, arrays["row_filter"] = _RESIZE_FIXED, _compute_resize_matrix(frame[0], size[0])
        arrays["column_filter"] = _compute_resize_matrix(frame[1], size[1]).T
    elif size:
        resize, arrays["input_size"] = _RESIZE, np.array(size, np.int64)

    shape = "{}, {}".format(*frame or ("height", "width"))
    graph = onnx.parser.parse_graph(
        f"hand_parsing (uint8[{shape}, 3] image) => (uint8[{shape}] mask, "
        f"float[1, {len(schema)}, rows, columns] logits, uint8[{len(schema)}, 3] colours) "
        f"{{ {_PREPARE}{resize}{_MAKE_IMAGES} }}"
    )
    erf_inputs = {node.input[0] for node in network.node if node.op_type == "Erf"}
    for node in network.node:
        if node.op_type == "Div" and node.output[0] in erf_inputs:  # OpenCV crashes on this form of GELU
            graph.node.append(helper.make_node("Reciprocal", node.input[1:], [f"{node.name}/factor"]))
            node = helper.make_node("Mul", [node.input[0], f"{node.name}/factor"], node.output)
        graph.node.append(node)
    graph.node.extend(onnx.parser.parse_graph(f"end () => () {{ {_COMPUTE_MASK} }}").node)
    used = {name for node in graph.node for name in node.input}
    graph.initializer.extend(numpy_helper.from_array(arrays[name], name) for name in arrays if name in used)
    graph.initializer.extend(network.initializer)
    return graph


def normalize_graph(graph: onnx.GraphProto, outer_names: Mapping[str, str] | None = None) -> onnx.GraphProto:
    """Name the weights by hash, prefix other values, and drop the metadata, which holds local paths."""
    names, weights = (
        dict(outer_names or {value.name: value.name for value in (*graph.input, *graph.output)}),
        {},
    )
    for stored in graph.initializer:
        tensor = numpy_helper.from_array(numpy_helper.to_array(stored))
        tensor.name = names[stored.name] = compute_weight_name(tensor.data_type, tensor.dims, tensor.raw_data)
        weights[tensor.name] = tensor

    def rename(name: str) -> str:
        return name and names.get(name, f"network/{name}")

    nodes = []
    for node in graph.node:
        inputs, outputs = list(map(rename, node.input)), list(map(rename, node.output))
        nodes.append(helper.make_node(node.op_type, inputs, outputs, outputs[0], domain=node.domain or None))
        nodes[-1].attribute.extend(
            helper.make_attribute(each.name, normalize_graph(each.g, names)) if each.HasField("g") else each
            for each in node.attribute
        )
    graph_inputs, graph_outputs = (
        [helper.make_value_info(rename(value.name), value.type) for value in values]
        for values in (graph.input, graph.output)
    )
    return helper.make_graph(nodes, "network", graph_inputs, graph_outputs, list(weights.values()))


def make_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="hand-bench")


def serialize_file(
    main: onnx.GraphProto, networks: Mapping[str, onnx.GraphProto], header: Header, record: Record
) -> bytes:
    """Return the file, with `networks` in its metadata. They omit the weights that `main` holds."""
    metadata = {
        "hand_bench.format": str(FORMAT),
        "hand_bench.schema": json.dumps(record.schema),
        "hand_bench.record": record.to_json(),
        "hand_bench.header": TypeAdapter(Header).dump_json(header).decode(),
    }
    shared = {tensor.name for tensor in main.initializer}
    for name, graph in networks.items():
        own = [tensor for tensor in graph.initializer if tensor.name not in shared]
        data = helper.make_graph(graph.node, name, graph.input, graph.output, own).SerializeToString()
        metadata[NETWORK_KEY + name] = base64.b64encode(zlib.compress(data)).decode()
    model = make_model(main)
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def _compute_resize_matrix(length: int, new_length: int) -> np.ndarray:
    """The new_length x length matrix of an antialiased bilinear resize."""
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    return np.asarray(identity.resize((length, new_length), Image.Resampling.BILINEAR))
