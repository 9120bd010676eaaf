"""Put a run's weights into the package, in 8 bits. For `fasthand`, also write its ONNX graphs.

    python scripts/bundle_weights.py runs/fingerseg
    python scripts/bundle_weights.py --joint-head runs/joint-head/joint_head.safetensors

Only `val` decides whether weights may ship. CONTRIBUTING.md has the steps that follow.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import safetensors.torch
from onnx import helper, numpy_helper

import hand_bench
import zoo
from hand_bench.inference.model_interface import DETECTOR, ESTIMATOR
from hand_bench.io.files import write_bytes, write_text
from hand_bench.render import Backgrounds
from hand_bench.render.scene import render_scene, render_upright_crop
from zoo.checkpoints.model_directory import MIN_QUANTIZED_SIZE
from zoo.checkpoints.shipped_graphs import ShippedGraphs
from zoo.export.graph import make_model
from zoo.export.quantization import quantize_fasthand_network
from zoo.export.tracing import trace_network
from zoo.factory import load_trained_model
from zoo.models.base import SegmentationModel
from zoo.models.dinov2 import JOINT_HEAD_FILE, DINOv2
from zoo.pretrained import DEFAULT_TAG, WEIGHTS_DIRECTORY
from zoo.record import RECORD_FILE

SHIPPABLE_DATASETS = {"imagenet", "lvd-142m", "synth-finger", "synth-parsing"}
MIN_MIOU = {"synth-finger": 0.40, "synth-parsing": 0.30}
MAX_MIOU_LOSS = 0.002
MAX_GRAPH_MIOU_LOSS = 0.01


def write_graphs(model: SegmentationModel, directory: Path, backgrounds: Path | None, int8: bool) -> None:
    """Write the graphs of a model with a detector. `int8` calibrates on rendered training frames."""
    scenery, side = Backgrounds(backgrounds) if backgrounds else None, model.crop_side or 0
    scenes = (render_scene(seed, (256, 320), backgrounds=scenery, version=3) for seed in range(32))
    crops = (render_upright_crop(seed, side, backgrounds=scenery)[0] for seed in range(96))
    for name, size, frames in ((DETECTOR, None, scenes), (ESTIMATOR, (side, side), crops)):
        graph = trace_network(model, name, size)
        if int8:
            batches = [np.array(frame.image)[None] for frame in frames]
            graph = quantize_fasthand_network(graph, batches)
        write_bytes(directory / f"{name}.onnx", compress_graph(graph).SerializeToString())


def compress_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    """Store large float weights in 8 bits, as the weights file does, and number the values.

    A runtime folds those weights back to float32 when it loads the graph.
    """
    graph, nodes, tensors = model.graph, [], []
    for tensor in graph.initializer:
        array, name = numpy_helper.to_array(tensor), tensor.name
        if array.dtype != np.float32 or array.ndim < 2 or array.size < MIN_QUANTIZED_SIZE:
            tensors.append(numpy_helper.from_array(array, name))
            continue
        scale = np.abs(array).max(tuple(range(1, array.ndim)), keepdims=True).clip(1e-30) / 127
        tensors.append(numpy_helper.from_array((array / scale).round().astype(np.int8), f"{name}:int8"))
        tensors.append(numpy_helper.from_array(scale, f"{name}:scale"))
        nodes.append(helper.make_node("Cast", [f"{name}:int8"], [f"{name}:float"], to=onnx.TensorProto.FLOAT))
        nodes.append(helper.make_node("Mul", [f"{name}:float", f"{name}:scale"], [name]))
    nodes += graph.node
    names = {"": "", **{value.name: value.name for value in (*graph.input, *graph.output)}}
    for node in nodes:
        for values in (node.input, node.output):
            values[:] = [names.setdefault(value, f"v{len(names)}") for value in values]
        node.name = node.output[0]
    for tensor in tensors:
        tensor.name = names[tensor.name]
    for item in (*nodes, *graph.input, *graph.output):
        item.ClearField("metadata_props")  # the exporter's notes hold local paths
    return make_model(helper.make_graph(nodes, "network", graph.input, graph.output, tensors))


def bundle_run(run_directory: Path, resolution: int | None, backgrounds: Path | None, int8: bool) -> None:
    model = zoo.get(run_directory)
    if resolution:
        model.record = model.current_record().replace(resolution=resolution)
    if set(model.current_record().trained_on or ["unknown"]) - SHIPPABLE_DATASETS:
        sys.exit("Only weights trained on rendered frames can ship under the project's licence.")
    dataset = "synth-finger" if model.schema.merges_to("finger") else "synth-parsing"
    name, frames = f"{model.architecture}.{DEFAULT_TAG}", hand_bench.load(dataset, split="val")
    with tempfile.TemporaryDirectory() as temporary:
        zoo.save(model, temporary, int8=True)
        stored = zoo.get(temporary)
        before, after = (hand_bench.evaluate(candidate, frames).miou for candidate in (model, stored))
        print(f"{dataset} val: {100 * before:.2f} in float32, {100 * after:.2f} in 8 bits")
        if after < MIN_MIOU[dataset] or before - after >= MAX_MIOU_LOSS:
            sys.exit(f"Weights must reach {MIN_MIOU[dataset]:.0%}, and lose under {MAX_MIOU_LOSS:.1%}.")
        scores = {f"{dataset} val": round(after, 4)}
        record = stored.current_record().replace(name=name, licence="Apache-2.0", scores=scores)
        write_text(Path(temporary, RECORD_FILE), record.to_json())
        if DETECTOR in stored.network_names:
            write_graphs(stored, Path(temporary), backgrounds, int8)
            graph_miou = hand_bench.evaluate(ShippedGraphs(Path(temporary)), frames).miou
            print(f"{100 * graph_miou:.2f} with the ONNX graphs")
            if before - graph_miou >= MAX_GRAPH_MIOU_LOSS:
                sys.exit(f"The graphs must lose under {MAX_GRAPH_MIOU_LOSS:.0%}. Pass --float32-graphs.")
        shutil.copytree(
            temporary, WEIGHTS_DIRECTORY / name, copy_function=shutil.copyfile, dirs_exist_ok=True
        )


def bundle_joint_head(path: Path) -> None:
    model = load_trained_model("dinov2-s")
    assert isinstance(model, DINOv2)
    write_bytes(JOINT_HEAD_FILE, model.serialize_joint_head(safetensors.torch.load_file(path)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("run", type=Path, nargs="?")
    source.add_argument("--joint-head", type=Path, help="the state dict of a head trained on dinov2-s.synth")
    parser.add_argument("--resolution", type=int, help="a working resolution, in place of the run's")
    parser.add_argument(
        "--backgrounds", type=Path, help="images behind the frames that calibrate int8 graphs"
    )
    parser.add_argument("--float32-graphs", action="store_true", help="write graphs that compute in float32")
    arguments = parser.parse_args()
    if arguments.joint_head:
        bundle_joint_head(arguments.joint_head)
    else:
        bundle_run(arguments.run, arguments.resolution, arguments.backgrounds, not arguments.float32_graphs)


if __name__ == "__main__":
    main()
