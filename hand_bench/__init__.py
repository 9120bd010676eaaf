"""Datasets, label schemas and one evaluator for hand parsing."""

import importlib
from typing import TYPE_CHECKING, Any

from hand_bench.runtime.dependencies import explain_missing_modules
from hand_bench.runtime.lazy import make_lazy_exports

if TYPE_CHECKING:
    from hand_bench import transforms as transforms
    from hand_bench.data.labelme import read_labelme as read_labelme
    from hand_bench.data.registry import list_datasets as list_datasets
    from hand_bench.data.registry import load as load
    from hand_bench.data.splits import schema_of as schema_of
    from hand_bench.data.torch_dataset import to_torch as to_torch
    from hand_bench.errors import HandBenchError as HandBenchError
    from hand_bench.evaluation.confusion import ConfusionMatrix as ConfusionMatrix
    from hand_bench.evaluation.evaluate import evaluate as evaluate
    from hand_bench.evaluation.result import Result as Result
    from hand_bench.evaluation.score import score as score
    from hand_bench.io.images import read_image as read_image
    from hand_bench.io.masks import read_mask as read_mask
    from hand_bench.io.masks import write_mask as write_mask
    from hand_bench.schemas import Schema as Schema
    from hand_bench.schemas import get_schema as get_schema

# Imported on first use, so that a command pays only for the libraries that it needs.
_MODULES = {
    "ConfusionMatrix": "evaluation.confusion",
    "HandBenchError": "errors",
    "Result": "evaluation.result",
    "Schema": "schemas",
    "evaluate": "evaluation.evaluate",
    "get_schema": "schemas",
    "list_datasets": "data.registry",
    "load": "data.registry",
    "read_image": "io.images",
    "read_labelme": "data.labelme",
    "read_mask": "io.masks",
    "schema_of": "data.splits",
    "score": "evaluation.score",
    "to_torch": "data.torch_dataset",
    "write_mask": "io.masks",
}

__all__ = [*_MODULES, "transforms"]

_get_export, _ = make_lazy_exports(__name__, _MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("hand-bench")
    if name == "transforms":
        with explain_missing_modules():
            return importlib.import_module("hand_bench.transforms")
    return _get_export(name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
