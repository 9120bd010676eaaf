"""Several processes under `torchrun`, or just one."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from hand_bench.errors import HandBenchError
from hand_bench.runtime.terminal import stderr


def get_rank() -> int:
    return dist.get_rank() if _is_initialized() else 0


def log_on_rank_zero(message: str) -> None:
    """Print once, however many processes there are."""
    if get_rank() == 0:
        stderr.print(message)


def get_world_size() -> int:
    return dist.get_world_size() if _is_initialized() else 1


def select_device(name: str | None = None) -> torch.device:
    """The device by that name; by default this process's GPU, if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise HandBenchError(f"Device {name or 'cuda'!r} cannot be used ({cause}). Try cpu.") from error
    return device


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    """Join the process group if `torchrun` has set one up. It cannot be rejoined, so it lasts until exit."""
    if not _is_initialized() and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(_destroy_process_group)
    try:
        yield
    except BaseException:
        atexit.unregister(
            _destroy_process_group
        )  # it would wait for the others, which are waiting for this one
        raise


def _destroy_process_group() -> None:
    if _is_initialized():
        dist.destroy_process_group()


def gather_results[T](work: Callable[[], T]) -> list[T]:
    """What `work` returns in each process. A `HandBenchError` in one is raised in all."""
    if get_world_size() == 1:
        return [work()]
    outcomes: list[Any] = [None] * get_world_size()
    try:
        local_outcome: Any = work()
    except HandBenchError as error:
        local_outcome = error
    dist.all_gather_object(outcomes, local_outcome)
    for outcome in outcomes:
        if isinstance(outcome, HandBenchError):
            raise outcome
    return outcomes


def run_on_rank_zero[T](work: Callable[[], T]) -> T:
    """What `work` returns in the first process, which alone runs it."""
    return gather_results(work if get_rank() == 0 else lambda: None)[0]  # type: ignore[return-value]


def _is_initialized() -> bool:
    return dist.is_available() and dist.is_initialized()
