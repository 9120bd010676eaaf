"""A size limit costs no memory: neither for a small file, nor for a file that is past it."""

import tracemalloc
from contextlib import nullcontext

import pytest
from PIL import Image

from hand_bench import HandBenchError, read_image, read_mask
from hand_bench.data.locations import read_location
from hand_bench.io.stored_json import Format

READERS = {
    "json": Format(dict, "a note", max_bytes=1 << 30).load,
    "image": read_image,
    "mask": lambda path: read_mask(path, "hand"),
    "location": lambda path: read_location(str(path)),
}


@pytest.mark.parametrize("is_too_large", [False, True])
@pytest.mark.parametrize("kind", READERS)
def test_reader_allocates_under_16_mb(tmp_path, kind, is_too_large):
    path = tmp_path / "file.png"
    Image.new("L", (8, 8)).save(path)
    if kind == "json":
        path.write_text('{"format": 1}')
    if is_too_large:
        with path.open("ab") as file:
            file.truncate(2 << 30)  # sparse
    tracemalloc.start()
    try:
        with pytest.raises(HandBenchError, match="past the limit") if is_too_large else nullcontext():
            READERS[kind](path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 16 << 20
