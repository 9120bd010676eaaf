"""Models by name, run directory, Hub address or exported file. torch is imported only to build one."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hand_bench.errors import HandBenchError
from hand_bench.io.files import StrPath
from hand_bench.schemas import SchemaLike, get_schema
from zoo import pretrained as weight_sets
from zoo.plugins import load_installed_plugins
from zoo.registry import ARCHITECTURES, build_model, complete_options, find_architecture_name

if TYPE_CHECKING:
    from hand_bench.inference.model_interface import Model
    from zoo.models.base import SegmentationModel
    from zoo.record import Record

HUB_PREFIX = "hf://"


def list_models(pretrained: bool = False) -> list[str]:
    """The names of the built-in and registered architectures.

    Args:
        pretrained: List only those that come with weights.

    Example:
        zoo.list_models(pretrained=True)
    """
    load_installed_plugins()
    with_weights = {record.architecture for record in weight_sets.load_weight_records().values()}
    return [name for name in ARCHITECTURES if not pretrained or name in with_weights]


def get(
    name: StrPath,
    pretrained: bool | StrPath = False,
    *,
    schema: SchemaLike | None = None,
    revision: str | None = None,
    **options: Any,
) -> "SegmentationModel":
    """A model in eval mode.

    Args:
        name: An architecture or a weight set such as `fingerseg.synth`, in any letter case, a run directory,
            `hf://user/repo`, or an exported `.onnx` file.
        pretrained: For an architecture, True loads its default weights and False leaves them random. A tag
            such as "ipn-finger", a run directory or a Hub address loads those weights.
        schema: The classes to predict. Trained weights are merged into a coarser schema by summing their
            probabilities.
        revision: A branch, tag or commit of a Hub repository.
        options: The architecture's options, such as `adu=False`.

    Example:
        model = zoo.get("fingerseg", pretrained=True, schema="sides")
    """
    architecture = find_architecture_name(str(name)) if _is_zoo_name(name) else None
    source = name
    if pretrained and isinstance(pretrained, str | os.PathLike):
        if architecture is None:
            raise HandBenchError(
                f"pretrained={pretrained!r} needs an architecture's name, got {str(name)!r}."
            )
        is_tag = isinstance(pretrained, str) and pretrained.replace("-", "").isalnum()
        is_tag = is_tag and not _is_model_directory(pretrained)
        source = f"{architecture}.{pretrained}" if is_tag else pretrained
    elif pretrained not in (True, False, None):
        raise HandBenchError(f"pretrained must be a bool, a tag or a path, got {pretrained!r:.40}.")
    if revision is not None and not os.fspath(source).startswith(HUB_PREFIX):
        raise HandBenchError(f"A revision applies to {HUB_PREFIX}user/repo only, not to {source}.")
    if architecture and pretrained in (False, None):
        return build_model(architecture, schema, **options).eval()
    model = _load_model(source, revision)
    if architecture not in (None, model.architecture):
        raise HandBenchError(f"{source} holds weights of {model.architecture}, not of {architecture}.")
    if options and complete_options(model.architecture, model.options | options) != model.options:
        raise HandBenchError(f"The weights of {source} were trained with {model.options}, not {options}.")
    return model if schema is None else _merge_schema(model, schema, source)


def load_trained_model(name: StrPath, schema: SchemaLike | None = None) -> "SegmentationModel":
    """What a model's name means on the command line, where it never stands for random weights."""
    return get(name, pretrained=True, schema=schema)


def load_for_inference(name: StrPath, device: str | None = None) -> "Model":
    """`load_trained_model`, except that a weight set's ONNX graphs are preferred unless `device` is a GPU."""
    if os.fspath(name).lower().endswith(".onnx"):
        from zoo.export.model import load_exported_model

        return load_exported_model(name)
    if _is_zoo_name(name) and device in (None, "cpu") and not Path(name).exists():
        directory = weight_sets.WEIGHTS_DIRECTORY / weight_sets.resolve_weights_name(os.fspath(name))
        if any(directory.glob("*.onnx")) and find_spec("onnxruntime"):
            from zoo.checkpoints.shipped_graphs import ShippedGraphs

            return ShippedGraphs(directory)
    return load_trained_model(name)


def find_weights(name: StrPath) -> tuple["Record", Path]:
    """The record and the weights file of a run directory or a weight set, which may be downloaded."""
    from zoo.record import RECORD_FILE, WEIGHTS_FILE, Record

    path, is_name = Path(name).expanduser(), _is_zoo_name(name)
    if is_name and _is_model_directory(path):
        raise HandBenchError(
            f"{name} is both a name in the zoo and a run directory here. Write ./{name} for the directory, "
            "or change the working directory for the zoo's weights."
        )
    if not is_name and path.is_file():
        raise HandBenchError(f"{path} is a file. Give a run directory, or a file from `hand-bench export`.")
    if not is_name and path.is_dir():
        for file_name in (RECORD_FILE, WEIGHTS_FILE):
            if not (path / file_name).is_file():
                raise HandBenchError(
                    f"{path} has no {file_name}. Give a directory that `hand-bench train` or zoo.save wrote."
                )
        return Record.load(path / RECORD_FILE), path / WEIGHTS_FILE
    if not isinstance(name, str) or name != path.name:
        raise HandBenchError(
            f"{path} does not exist. Give a run directory, a model's name or hf://user/repo."
        )
    record, directory = weight_sets.find_weight_set(name)
    if record.source_url:
        return record, weight_sets.download_weights(record)
    if record.hub is None or (directory / WEIGHTS_FILE).exists():
        return record, directory / WEIGHTS_FILE
    from zoo.checkpoints.hub import fetch_published

    return record, fetch_published(record)


def _is_zoo_name(name: StrPath) -> bool:
    """Whether `name` is an architecture or a weight set. An inexact spelling yields to a run directory."""
    if not isinstance(name, str):
        return False
    prefix, dot, tag = name.partition(".")
    architecture = find_architecture_name(prefix)
    if architecture is None or (
        dot and not (weight_sets.WEIGHTS_DIRECTORY / f"{architecture}.{tag.lower()}").is_dir()
    ):
        return False
    return architecture == prefix or not _is_model_directory(name)


def _is_model_directory(path: StrPath) -> bool:
    return any(Path(path).glob("*.safetensors"))


def _load_model(name: StrPath, revision: str | None) -> "SegmentationModel":
    from zoo.checkpoints import model_directory

    text = os.fspath(name)
    if text.startswith(HUB_PREFIX):
        from zoo.checkpoints import hub

        return hub.load_model(text, revision)
    if text.lower().endswith(".onnx"):
        from zoo.export.module import ExportedModule

        return ExportedModule(text)
    return model_directory.load(*find_weights(name))


def _merge_schema(model: "SegmentationModel", schema: SchemaLike, source: StrPath) -> "SegmentationModel":
    from zoo.models.merged import MergedModel

    target = get_schema(schema)
    if target.names == model.schema.names:
        return model
    if not model.schema.merges_to(target):
        raise HandBenchError(
            f"The weights of {source} predict schema {model.schema.name!r}, which does not merge into "
            f"{target.name!r}. Fine-tune them on that schema with `hand-bench train --init`."
        )
    return MergedModel(model, target).eval()
