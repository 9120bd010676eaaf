"""Networks for hand parsing, with their weights, training, prediction and export."""

from typing import TYPE_CHECKING

from hand_bench.runtime.lazy import make_lazy_exports

if TYPE_CHECKING:
    from zoo.checkpoints.model_directory import save
    from zoo.factory import get, list_models
    from zoo.prediction.image import predict
    from zoo.prediction.parser import HandParser
    from zoo.prediction.table import to_pandas
    from zoo.registry import register
    from zoo.training.train import train

# Imported on first use, so that `hand-bench --help` does not wait for torch.
_MODULES = {
    "HandParser": "prediction.parser",
    "get": "factory",
    "list_models": "factory",
    "predict": "prediction.image",
    "register": "registry",
    "save": "checkpoints.model_directory",
    "to_pandas": "prediction.table",
    "train": "training.train",
}

__all__ = ["HandParser", "get", "list_models", "predict", "register", "save", "to_pandas", "train"]

__getattr__, __dir__ = make_lazy_exports(__name__, _MODULES)
