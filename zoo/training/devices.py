"""What differs between devices: precision, random generators and the number of loader processes."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from hand_bench.errors import HandBenchError
from hand_bench.runtime.distributed import get_world_size
from hand_bench.runtime.threads import get_cpu_count

_MAX_WORKERS = 32


def select_precision(precision: str, device: torch.device) -> str:
    """Resolve a recipe's precision. `auto` is bfloat16 where that is native, and otherwise float32."""
    if precision == "tf32" and device.type != "cuda":
        raise HandBenchError(f"precision=tf32 needs a CUDA GPU. On {device.type}, use float32 or bfloat16.")
    if precision != "auto":
        return precision
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if is_native else "float32"


@contextmanager
def enable_autocast(precision: str, device: torch.device) -> Iterator[None]:
    with ExitStack() as stack:
        if precision == "bfloat16":
            stack.enter_context(torch.autocast(device.type, torch.bfloat16))
            if device.type == "cpu":
                stack.enter_context(_SmallConvolutionsInFloat32())
        yield


class _SmallConvolutionsInFloat32(TorchFunctionMode):
    """In bfloat16, oneDNN leaves part of a weight gradient uninitialized if the kernel exceeds the input."""

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d and len(args) > 1 and min(args[0].shape[-2:]) < max(args[1].shape[-2:]):
            with torch.autocast("cpu", enabled=False):
                return function(args[0].float(), args[1].float(), *args[2:], **kwargs or {})
        return function(*args, **kwargs or {})


@contextmanager
def configure_cuda(precision: str, benchmark: bool) -> Iterator[None]:
    """Set cuDNN's `benchmark`, and enable TF32 unless `precision` is float32. A CPU ignores both."""
    cudnn: Any = torch.backends.cudnn  # its annotations lack `conv`
    matmul = torch.backends.cuda.matmul
    previous = cudnn.benchmark, cudnn.conv.fp32_precision, matmul.fp32_precision
    cudnn.benchmark = benchmark
    cudnn.conv.fp32_precision = matmul.fp32_precision = "ieee" if precision == "float32" else "tf32"
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.conv.fp32_precision, matmul.fp32_precision = previous


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the CPU's generator and this device's. `torch.manual_seed` would also seed every other GPU."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


def fork_generators(device: torch.device) -> AbstractContextManager[None]:
    """On exit, restore the generators that `seed_generators` changes."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def get_default_workers(device: torch.device) -> int:
    """Return the number of loader processes. On a CPU, the network needs most of the cores."""
    core_count = get_cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(core_count // 4 if device.type == "cpu" else max(core_count - 1, 0), _MAX_WORKERS)


def describe_hardware(device: torch.device) -> str:
    """Return a text such as "2 x NVIDIA H100" or "4 CPU cores", over all processes."""
    if device.type == "cuda":
        return f"{get_world_size()} x {torch.cuda.get_device_name(device)}"
    thread_count = get_world_size() * torch.get_num_threads()
    return f"{thread_count} CPU core{'s' * (thread_count > 1)}" if device.type == "cpu" else device.type
