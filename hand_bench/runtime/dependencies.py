"""Errors for libraries that are not installed: those of an extra, and those that a light install omits."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from hand_bench.errors import HandBenchError

_CORE_MODULES = (
    *("aiohttp", "datasets", "fsspec", "fvcore", "huggingface_hub", "jinja2", "matplotlib", "numba"),
    *("onnxruntime", "pandas", "pyarrow", "safetensors", "scipy", "timm", "torch", "torchvision"),
)
_EXTRA_PACKAGES = {"onnx": "onnx onnxscript", "onnxscript": "onnx onnxscript"}
_EXTRA_PACKAGES |= {name: name for name in ("av", "labelme", "pycocotools")}


class MissingDependencyError(HandBenchError, ImportError):
    """A library is not installed. The message says how to install it."""


def format_install_hint(module: str) -> str:
    """A sentence that says how to get `module`. Its command needs no quotes, so cmd.exe takes it too."""
    if module == "onnxruntime" and sys.version_info >= (3, 15):
        return "onnxruntime has no build for Python 3.15, so install hand-bench with Python 3.14."
    if module in _EXTRA_PACKAGES:
        return f"Run `python -m pip install {_EXTRA_PACKAGES[module]}`."
    return "In a clone of hand-bench, run `python -m pip install .`."  # the project is not on PyPI


def require_modules(*modules: str) -> None:
    """Raise `MissingDependencyError` unless all `modules` are installed, without importing them."""
    with explain_missing_modules():
        for module in modules:
            if find_spec(module) is None:
                raise ModuleNotFoundError(name=module)


@contextmanager
def explain_missing_modules() -> Iterator[None]:
    """A context manager or decorator that adds the install hint to a failed import of a dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module not in (*_CORE_MODULES, *_EXTRA_PACKAGES):
            raise
        raise MissingDependencyError(f"This needs {module}. {format_install_hint(module)}") from None
