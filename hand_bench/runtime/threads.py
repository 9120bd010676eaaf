"""Mapping a function over many items on threads, in order and with bounded memory."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def get_cpu_count() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map[T, R](function: Callable[[T], R], items: Iterable[T], *, chunk: int = 8) -> Iterator[R]:
    """`map` on threads. Unlike `Executor.map`, it reads only a little ahead of its consumer."""
    worker_count = min(get_cpu_count(), 8)
    pending: deque[Future[list[R]]] = deque()
    with ThreadPoolExecutor(worker_count) as pool:
        for batch in itertools.batched(items, chunk):
            pending.append(pool.submit(list, map(function, batch)))
            if len(pending) > worker_count:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
