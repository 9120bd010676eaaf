"""Exporting a zoo model."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch

from hand_bench.data.splits import hash_image_file
from hand_bench.errors import HandBenchError
from hand_bench.inference.joints import CROP_SIDES
from hand_bench.inference.model_interface import DETECTOR, ESTIMATOR, SEGMENTER, Outputs
from hand_bench.inference.pipeline import Pipeline
from hand_bench.inference.segmentation import DEFAULT_CROP_SIDE
from hand_bench.inference.sizes import Size, validate_size
from hand_bench.io import fingerprints
from hand_bench.io.files import StrPath, lock_output_file, write_bytes
from hand_bench.io.images import IMAGE_SUFFIXES, read_image
from hand_bench.io.media import is_mask_or_overlay, list_media
from hand_bench.runtime.dependencies import require_modules
from zoo.export.container import Header, format_size
from zoo.export.module import ExportedModule
from zoo.models.base import SegmentationModel
from zoo.models.merged import MergedModel

require_modules("onnxruntime", "onnx", "onnxscript")

import onnx  # noqa: E402

from zoo.export.graph import build_mask_graph, make_model, normalize_graph, serialize_file  # noqa: E402
from zoo.export.quantization import quantize_fasthand_network, quantize_network  # noqa: E402
from zoo.export.tracing import TraceError, trace_network  # noqa: E402

_CALIBRATION_IMAGE_COUNT = 32


def export(
    model: SegmentationModel,
    path: StrPath,
    *,
    frame: Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    refine: bool | None = None,
    int8: bool = False,
    calibration: StrPath | None = None,
    overwrite: bool = False,
) -> Header:
    """Write an ONNX file that any runtime runs for one pass, and `zoo.HandParser` for hands and tracking.

    The graph of `fasthand` is its detector. Its estimator is also written, as `STEM.estimator.onnx`.

    Args:
        model: A model from `zoo.get`, built in or registered.
        path: The file to write, ending in `.onnx`.
        frame: The only (height, width) that the graph accepts, for a runtime that needs one. By default, any.
        size: The input (height, width) of the first pass. By default the record decides.
        refine: Whether `HandParser` makes the second pass. By default, if the weights trained on crops.
        int8: Quantize the networks, for speed on a CPU.
        calibration: A directory of images on which to calibrate int8. By default, rendered frames.
        overwrite: Replace the file if it exists.

    Example:
        export(zoo.get("fingerseg", pretrained=True), "fingerseg.onnx", int8=True)
    """
    path, trained = Path(path).expanduser(), model.model if isinstance(model, MergedModel) else model
    _check_arguments(trained, path)
    if calibration is not None and not int8:
        raise HandBenchError("--calibration applies only with --int8.")
    has_detector = DETECTOR in model.network_names
    if has_detector and (frame or size or refine is False or model is not trained):
        raise HandBenchError(
            f"--frame, --size, --no-refine and --schema do not apply to {model.architecture}."
        )
    frame_size, input_size = (None if each is None else validate_size(each) for each in (frame, size))
    files = [] if calibration is None else _select_calibration_files(Path(calibration).expanduser())
    estimator_path = path.with_suffix(f".{ESTIMATOR}.onnx") if has_detector else None

    with ExitStack() as stack:
        for output in (path, estimator_path):
            stack.enter_context(lock_output_file(output, overwrite, files))
        record = model.current_record().redact_paths()
        # The int8 ranges are fitted to the files, so a score on them would be optimistic.
        seen_frames = model.trained_frames | {hash_image_file(file.read_bytes()) for file in files}
        model = copy.deepcopy(model).to("cpu", torch.float32).eval()
        pipeline = Pipeline(model, size, refine)
        first_size = pipeline.get_input_size(frame_size) if frame_size else input_size
        crop_side = (model.crop_side or DEFAULT_CROP_SIDE) if pipeline.refine else None
        batches = _record_inputs(pipeline, files) if int8 else {}
        networks = _trace_networks(model, first_size, crop_side)
        quantize = (
            quantize_fasthand_network
            if has_detector
            else partial(quantize_network, class_count=len(model.schema))
        )
        if int8:
            networks = {name: quantize(network, batches[name]) for name, network in networks.items()}
        graphs = {name: normalize_graph(network.graph) for name, network in networks.items()}
        any_size = has_detector or SEGMENTER in graphs
        header = Header(
            precision="int8" if int8 else "float32",
            frame=frame_size,
            size=None if any_size and size is None else first_size,
            any_size=any_size,
            trained_schema=trained.schema.to_json(),
            # A fingerprint is a thumbnail of a training image, and this file is meant to be distributed.
            trained_frames=sorted(each for each in seen_frames if not each.startswith(fingerprints.PREFIX)),
        )
        record = record.replace(
            name=f"{record.name}-onnx-{header.precision}",
            zoom=crop_side,
            scores={},
            photo_scores={},
            hub=None,
        )
        main = next(iter(graphs.values()))
        if estimator_path:
            write_bytes(estimator_path, make_model(graphs[ESTIMATOR]).SerializeToString())
        else:
            main = build_mask_graph(main, model.schema, frame_size, first_size, model.resolution)
        write_bytes(path, serialize_file(main, graphs, header, record))
    return header


def _check_arguments(model: object, path: Path) -> None:
    if isinstance(model, ExportedModule):
        raise HandBenchError(
            f"{model.exported.path} is already exported. Export the model that it came from."
        )
    if not isinstance(model, SegmentationModel):
        raise HandBenchError(
            f"A {type(model).__name__} is not a model from zoo.get. To export your own module, put "
            '@zoo.register("mynet") on a function that builds it, and export zoo.get("mynet") or its run.'
        )
    if path.suffix.lower() != ".onnx":
        raise HandBenchError(
            f"{path} must end in .onnx, by which other commands recognize an exported model."
        )


def _trace_networks(
    model: SegmentationModel, first_size: Size | None, crop_side: int | None
) -> dict[str, onnx.ModelProto]:
    """Return the networks by their names in the file, starting with the one that sees whole images."""
    first_name, *crop_names = model.network_names
    try:
        networks = {first_name: trace_network(model, first_name)}
    except TraceError as error:
        if first_size is None:
            raise TraceError(f"{error} If it runs only at fixed sizes, pass --frame HxW.") from error
        sizes = [first_size, (crop_side, crop_side)] if crop_side else [first_size]
        networks = {format_size(size): trace_network(model, SEGMENTER, size) for size in sizes}
    return networks | {name: trace_network(model, name, (CROP_SIDES[name],) * 2) for name in crop_names}


def _select_calibration_files(directory: Path) -> list[Path]:
    """Return images spaced evenly through a directory, since consecutive ones are often similar."""
    if not directory.is_dir():
        raise HandBenchError(f"--calibration must be a directory of images, got {directory}.")
    files = list_media(directory, recursive=True).files
    files = [file for file in files if not is_mask_or_overlay(file.relative_to(directory))]
    if not files:
        raise HandBenchError(f"{directory} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    count = min(_CALIBRATION_IMAGE_COUNT, len(files))
    return [files[index * len(files) // count] for index in range(count)]


def _record_inputs(pipeline: Pipeline, files: list[Path]) -> dict[str, list[np.ndarray]]:
    """Parse the files, or else rendered training frames, and return what each network received."""
    from hand_bench.render import render_scene

    batches, model = defaultdict(list), pipeline.model
    run_network = model.run_network

    def record_and_run(name: str, images: np.ndarray) -> Outputs:
        for key in (name, format_size(images.shape[1:3])):
            batches[key].append(images[:1].copy())
        return run_network(name, images)

    rendered: Iterable = (render_scene(seed, (480, 640)).image for seed in range(_CALIBRATION_IMAGE_COUNT))
    model.run_network = record_and_run  # type: ignore[method-assign]
    for image in map(read_image, files) if files else rendered:
        pipeline.parse([image])
    del model.run_network
    return batches
