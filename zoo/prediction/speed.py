"""The latency of a `HandParser`, from an image in memory to its mask and hands."""

import itertools
import multiprocessing
import platform
import re
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from zoo.prediction.parser import HandParser

_DISTINCT_FRAME_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class Speed:
    """One timing run, as `speed --json` prints it."""

    format: int = 1
    model: str
    runtime: str
    hardware: str
    threads: int
    frame: tuple[int, int]
    size: tuple[int, int]
    """The input size of the first pass."""
    refine: bool
    passes_per_frame: float
    frames: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    fps: float
    peak_memory_mb: float | None
    """Of the whole process, with Python and its libraries."""
    peak_gpu_memory_mb: float | None


def render_frames(size: tuple[int, int]) -> list[np.ndarray]:
    """Render scenes with hands in another process, so that the renderer's memory is not counted."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(_render_frame, range(_DISTINCT_FRAME_COUNT), itertools.repeat(size)))


def _render_frame(seed: int, size: tuple[int, int]) -> np.ndarray:
    from PIL import Image

    from hand_bench.render.scene import LARGEST, render_scene

    height, width = (max(16, length * min(LARGEST, max(size)) // max(size)) for length in size)
    return np.asarray(Image.fromarray(render_scene(seed, (height, width)).image).resize(size[::-1]))


def measure_speed(parser: HandParser, images: Sequence[np.ndarray], frame_count: int = 100) -> Speed:
    """Time `frame_count` calls that cycle through RGB images of one size, after a warm-up."""
    pipeline, model = parser.pipeline, parser.model
    for image in images[: frame_count if pipeline.refine else 1]:  # each may have a new number of crops
        parser(image)
    pipeline.passes.clear()
    seconds = []
    for image in itertools.islice(itertools.cycle(images), frame_count):
        start = time.perf_counter()
        parser(image)  # the mask is copied to the CPU, which waits for a GPU
        seconds.append(time.perf_counter() - start)

    runtime, hardware, gpu_memory_mb = model.runtime, _get_processor_name(), None
    if runtime.startswith("torch"):
        import torch

        device, threads = getattr(model, "device", torch.device("cpu")), torch.get_num_threads()
        hardware += f" ({torch.backends.cpu.get_cpu_capability()})"
        if device.type == "cuda":
            hardware += f" with {torch.cuda.get_device_name(device)}"
            gpu_memory_mb = torch.cuda.max_memory_allocated(device) / 1e6
        elif device.type != "cpu":
            hardware += f" with {device}"
    else:
        from hand_bench.backends.onnx_network import get_thread_count

        runtime, threads = f"{runtime}, CPUExecutionProvider", get_thread_count()
    p50, p90, p99 = (1000 * np.percentile(seconds, (50, 90, 99))).tolist()
    return Speed(
        model=model.provenance().name,
        runtime=runtime,
        hardware=hardware,
        threads=threads,
        frame=images[0].shape[:2],
        size=pipeline.get_input_size(images[0].shape[:2]),
        refine=bool(pipeline.refine),
        passes_per_frame=pipeline.passes.total() / frame_count,
        frames=frame_count,
        p50_ms=p50,
        p90_ms=p90,
        p99_ms=p99,
        fps=frame_count / sum(seconds),
        peak_memory_mb=_get_peak_memory_mb(),
        peak_gpu_memory_mb=gpu_memory_mb,
    )


def _get_processor_name() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"^model name\s*: (.+)$", info.read_text() if info.exists() else "", re.MULTILINE)
    return match[1] if match else platform.processor() or platform.machine()


def _get_peak_memory_mb() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
