"""Public names that are imported on first use."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from hand_bench.runtime.dependencies import explain_missing_modules


def make_lazy_exports(
    package: str, modules: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package, given the submodule that defines each public name."""

    @explain_missing_modules()
    def get_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return get_attribute, lambda: sorted(modules)
