"""Decoding a split in batches, on all cores, in memory that does not grow with the number of images."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from hand_bench.data.splits import Sample
from hand_bench.io.images import open_image
from hand_bench.runtime.threads import get_cpu_count, thread_map

MAX_BATCH_PIXELS = 2**25
"""Two images of 12 megapixels. A larger image is a batch by itself."""


def decode_batches[T](
    decode: Callable[[Sample], T], samples: Iterable[Sample], batch_size: int
) -> Iterator[list[T]]:
    """Each batch is decoded while the one before it is in use, unless either is past the pixel limit."""
    with ThreadPoolExecutor(min(get_cpu_count(), 8)) as pool:
        pending: list[Future[T]] = []
        for batch, pixels in _split_batches(samples, batch_size):
            if pixels > MAX_BATCH_PIXELS:
                if pending:
                    yield _pop_results(pending)
                yield list(map(decode, batch))
                continue
            started = [pool.submit(decode, sample) for sample in batch]
            if pending:
                yield _pop_results(pending)
            pending = started
        if pending:
            yield _pop_results(pending)


def _pop_results[T](futures: list[Future[T]]) -> list[T]:
    """Empties the list, as a future would keep its image in memory."""
    return [futures.pop(0).result() for _ in range(len(futures))]


def _read_pixel_count(sample: Sample) -> tuple[Sample, int]:
    with open_image(sample.mask_bytes(), f"The mask of {sample.id}") as header:
        return sample, header.width * header.height


def _split_batches(samples: Iterable[Sample], batch_size: int) -> Iterator[tuple[list[Sample], int]]:
    """Batches of `batch_size`, each split into parts within the limit, with their numbers of pixels."""
    for batch in itertools.batched(thread_map(_read_pixel_count, samples, chunk=2), batch_size):
        part: list[Sample] = []
        total = 0
        for sample, pixels in batch:
            if part and total + pixels > MAX_BATCH_PIXELS:
                yield part, total
                part, total = [], 0
            part.append(sample)
            total += pixels
        yield part, total
