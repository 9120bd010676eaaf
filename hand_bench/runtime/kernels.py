"""Compiling inner loops with numba."""

from collections.abc import Callable
from typing import Any

import numba


def make_jit_decorator(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator like `numba.njit(**options)` that frees the GIL and keeps its machine code on disk."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # a read-only install with no home has nowhere to keep the cache
            return numba.njit(nogil=True, **options)(function)

    return compile_lazily


kernel = make_jit_decorator()
