"""A model as a directory: its record, its weights, and the hashes of the frames that it trained on."""

import textwrap
from pathlib import Path

import safetensors.torch
import torch

from hand_bench.backends.torch_model import hash_state_dict, unwrap_module
from hand_bench.errors import HandBenchError
from hand_bench.io import fingerprints
from hand_bench.io.files import (
    StrPath,
    check_can_overwrite,
    compute_sha256,
    lock_path,
    write_atomically,
    write_text,
)
from zoo.checkpoints.third_party import read_dabnet_checkpoint
from zoo.models.base import SegmentationModel, State, isolate_torch_state
from zoo.models.merged import MergedModel
from zoo.record import FINGERPRINTS_FILE, FRAMES_FILE, MODEL_FILES, RECORD_FILE, WEIGHTS_FILE, Record
from zoo.registered import RegisteredModel
from zoo.registry import ARCHITECTURES, build_model, complete_options

_SCALE = ":scale"
MIN_QUANTIZED_SIZE = 16_384


def save(model: SegmentationModel, folder: StrPath, *, int8: bool = False, overwrite: bool = False) -> Record:
    """Write a model as a directory that `zoo.get` loads, and return its record.

    Args:
        model: A model from `zoo.get` or `zoo.train`. `torch.compile` and `DataParallel` are unwrapped.
        folder: The output directory, which is created if necessary.
        int8: Store the large weights in 8 bits, which takes a quarter of the space.
        overwrite: Replace a model that the directory already holds.

    Example:
        zoo.save(model, "runs/mine")
    """
    directory, model = Path(folder).expanduser(), _get_saveable_model(model)
    with lock_path(directory / WEIGHTS_FILE):
        for name in MODEL_FILES:
            check_can_overwrite(directory / name, overwrite)
        return _write_files(model, directory, int8)


def _write_files(model: SegmentationModel, directory: Path, int8: bool) -> Record:
    # Each tensor is copied, because safetensors rejects tied weights.
    state = {
        name: tensor.to("cpu", torch.float32 if tensor.is_floating_point() else None, copy=True).contiguous()
        for name, tensor in model.get_weights().items()
    }
    stored = _quantize(state) if int8 else state
    data, state = safetensors.torch.save(stored), _dequantize(stored)
    record, digest = model.current_record(directory.resolve().name), hash_state_dict(state)
    if record.state_sha256 not in ("", digest):  # the scores were measured before rounding
        record = record.replace(scores={}, photo_scores={})
    signature = model.compute_signature(state) if isinstance(model, RegisteredModel) else None
    record = record.replace(
        sha256=compute_sha256(data), state_sha256=digest, signature=signature, hub=None, source_url=None
    )
    # A fingerprint is a tiny thumbnail, so fingerprints have a file of their own that is never uploaded.
    private = {frame for frame in model.trained_frames if frame.startswith(fingerprints.PREFIX)}
    for name, frames in ((FRAMES_FILE, model.trained_frames - private), (FINGERPRINTS_FILE, private)):
        if frames:
            write_text(directory / name, "".join(f"{frame}\n" for frame in sorted(frames)))
        else:
            (directory / name).unlink(missing_ok=True)
    with (
        write_atomically(directory / RECORD_FILE) as record_file,
        write_atomically(directory / WEIGHTS_FILE) as weights_file,
    ):
        record_file.write_text(record.to_json(), encoding="utf-8")
        weights_file.write_bytes(data)
    return record


def _get_saveable_model(value: object) -> SegmentationModel:
    model = unwrap_module(value) if isinstance(value, torch.nn.Module) else value
    if not isinstance(model, SegmentationModel) or model.architecture not in ARCHITECTURES:
        raise HandBenchError(
            f"This {type(model).__name__} is not from the zoo. Register a function that builds it with "
            "@zoo.register('mynet'), copy its weights into zoo.get('mynet').module, and save that model."
        )
    if isinstance(model, MergedModel):
        raise HandBenchError(
            f"These weights predict {model.model.schema.name!r} and are only merged into "
            f"{model.schema.name!r}. Save `model.model`, and pass the schema to zoo.get when you load it."
        )
    if not model.get_weights():
        raise HandBenchError("This model has no torch weights to save. If it is an exported file, copy that.")
    return model


def load_model_directory(directory: Path) -> SegmentationModel:
    """The model in a directory that `save` wrote, in eval mode."""
    return load(Record.load(directory / RECORD_FILE), directory / WEIGHTS_FILE)


def load(record: Record, weights: Path) -> SegmentationModel:
    """The model in eval mode on the CPU, with the lists of training frames beside the file `weights`.

    That file must have the record's hash, and exactly the model's tensors.
    """
    if compute_sha256(weights) != record.sha256:
        raise HandBenchError(
            f"{weights} does not have the checksum in its record: it is damaged, truncated or another "
            "model's. Copy or download it again."
        )
    options = complete_options(record.architecture, record.options)
    with isolate_torch_state():
        model = build_model(record.architecture, record.schema, **options).float().eval()
        try:
            if record.source_url:
                state = read_dabnet_checkpoint(weights, model.get_weights())
            else:
                state = _dequantize(safetensors.torch.load_file(weights))
            model.load_weights(state)
        except (safetensors.SafetensorError, RuntimeError, ValueError) as error:
            detail = textwrap.shorten(str(error), 300)
            raise HandBenchError(f"{weights} does not fit {record.architecture}: {detail}") from error
    model.record = record
    if isinstance(model, RegisteredModel) and record.signature:
        model.check_signature(record.signature, weights.parent)
    elif state.keys() != model.get_weights().keys():  # saved with the prefixes of torch.compile
        model.record = record.replace(state_sha256=hash_state_dict(model.get_weights()))
    for path in (weights.with_name(FRAMES_FILE), weights.with_name(FINGERPRINTS_FILE)):
        if path.is_file():
            try:
                model.trained_frames |= set(path.read_text(encoding="utf-8-sig").split())
            except UnicodeDecodeError as error:
                raise HandBenchError(f"{path} is not UTF-8 text: {error}.") from error
    return model


def _quantize(state: State) -> State:
    """Large weights as int8, with a scale for each output channel."""
    stored = dict(state)
    for name, tensor in state.items():
        if tensor.is_floating_point() and tensor.ndim > 1 and tensor.numel() >= MIN_QUANTIZED_SIZE:
            scale = tensor.abs().amax(tuple(range(1, tensor.ndim)), keepdim=True).clamp(min=1e-12) / 127
            stored[name], stored[name + _SCALE] = (tensor / scale).round().to(torch.int8), scale
    return stored


def _dequantize(stored: State) -> State:
    return {
        name: tensor * stored[name + _SCALE] if name + _SCALE in stored else tensor
        for name, tensor in stored.items()
        if not name.endswith(_SCALE)
    }
