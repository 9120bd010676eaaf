"""Counting the parameters of a torch module, and its multiply-adds with fvcore."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from math import prod
from typing import Any

import torch
from torch import nn

from hand_bench.errors import HandBenchError, format_truncated_list

# Operators that cost more than a few steps for each value. Outside `aten` nothing is known, so all do.
_HEAVY = re.compile(
    r"^(?!aten::)|conv|mm_?$|mv_?$|matmul|dot|(?<![a-z])(bi|tri)?linear$|einsum|inner|outer|kron"
    r"|attention|transformer|lstm|gru|rnn|fft|stft|dist|linalg|matrix|inverse|svd|solve"
)


def count_params(module: nn.Module) -> int:
    """The number of parameters, frozen or not. One that several layers share counts once."""
    return sum(parameter.numel() for parameter in module.parameters())


def trace_gflops(module: nn.Module, size: tuple[int, int], name: str | None = None) -> float:
    """10^9 multiply-adds of `module` on one RGB image of `size` (height, width), in eval mode.

    Any failure in the module or in fvcore is raised as a `HandBenchError` about `name`.
    """
    prefix = f"The GFLOPs of {name or type(module).__name__} cannot be counted"
    with eval_mode(module), _unfused_attention(), torch.no_grad(), warnings.catch_warnings():
        # fvcore imports and traces through parts of torch.jit that are deprecated.
        warnings.simplefilter("ignore")
        try:
            counter = _import_counter()
        except Exception as error:
            raise HandBenchError(
                f"{prefix}, because fvcore does not load with torch {torch.__version__}: "
                f"{_get_first_line(error)}"
            ) from error
        try:
            analysis = counter(module, _make_blank_image(module, size)).set_op_handle(**_HANDLERS)
            total = analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).total()
        except Exception as error:
            raise HandBenchError(
                f"{prefix}, because tracing it on a 1 x 3 x {size[0]} x {size[1]} image failed: "
                f"{_get_first_line(error)}"
            ) from error
    unknown_operators = sorted(filter(_HEAVY.search, analysis.unsupported_ops()))
    if unknown_operators:
        raise HandBenchError(
            f"{prefix}: fvcore does not know the cost of {format_truncated_list(unknown_operators)}. "
            "Write that step with convolutions or matrix products."
        )
    if not total:
        raise HandBenchError(
            f"{prefix}: it runs no torch operator that has a cost. "
            "If it computes outside torch, count the network that it was exported from."
        )
    return float(total) / 1e9


@contextmanager
def eval_mode(module: nn.Module) -> Iterator[None]:
    """Put a module in eval mode, and afterwards each of its layers back in the mode that it had."""
    training = [layer for layer in module.modules() if layer.training]
    if training:
        module.eval()
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


def _import_counter() -> Any:
    """fvcore passes its losses through `torch.jit.script` on import, and torch 2.16 has removed that.

    The counter uses none of those losses, so the name is defined for the length of the import.
    """
    missing = {} if hasattr(torch.jit, "script") else {"script": lambda function: function}
    vars(torch.jit).update(missing)
    try:
        from fvcore.nn import FlopCountAnalysis
    finally:
        for name in missing:
            delattr(torch.jit, name)
    return FlopCountAnalysis


@contextmanager
def _unfused_attention() -> Iterator[None]:
    """torch's fused transformer layers hide their matrix products from the tracer."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _make_blank_image(module: nn.Module, size: tuple[int, int]) -> torch.Tensor:
    floats = (tensor for tensor in chain(module.parameters(), module.buffers()) if tensor.is_floating_point())
    return next(floats, torch.empty(0)).new_zeros(1, 3, *size)


def _get_shape(value: Any) -> list[int]:
    return value.type().sizes()


def _count_convolution(inputs: list[Any], outputs: list[Any]) -> int:
    return prod(_get_shape(outputs[0])) * prod(_get_shape(inputs[1])[1:])


def _make_product_counter(left: int) -> Callable[[list[Any], list[Any]], int]:
    """A matrix product whose left factor is the argument at `left`."""
    return lambda inputs, outputs: prod(_get_shape(outputs[0])) * _get_shape(inputs[left])[-1]


def _count_attention(inputs: list[Any], outputs: list[Any]) -> int:
    query, key, value = map(_get_shape, inputs[:3])
    return prod(_get_shape(outputs[0])[:-1]) * key[-2] * (query[-1] + value[-1])


def _make_interpolation_counter(neighbours: int) -> Callable[[list[Any], list[Any]], int]:
    return lambda inputs, outputs: neighbours * prod(_get_shape(outputs[0]))


_HANDLERS = {
    "aten::_convolution_mode": _count_convolution,  # padding="same" or "valid"
    "aten::matmul": _make_product_counter(
        0
    ),  # fvcore's own misses the batch when the left factor is broadcast
    "aten::baddbmm": _make_product_counter(1),
    "aten::scaled_dot_product_attention": _count_attention,
    "aten::upsample_bicubic2d": _make_interpolation_counter(16),
    "torchvision::roi_align": _make_interpolation_counter(4),
}
