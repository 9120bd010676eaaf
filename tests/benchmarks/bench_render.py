"""Frames a second on one core, beside decoding a stored frame, and peak memory as the count grows.

python tests/benchmarks/bench_render.py [COUNT]    (default: 1000)
"""

import functools
import resource
import sys
import time

import cv2

from hand_bench.data.builtin.synth import FROZEN
from hand_bench.io.images import read_image
from hand_bench.io.masks import read_mask
from hand_bench.render import render_crop, render_scene
from hand_bench.runtime.threads import get_cpu_count, thread_map


def stored(seed):
    name = f"test-{seed % 300:05}"
    return read_image(FROZEN / f"images/{name}.jpg"), read_mask(FROZEN / f"masks/{name}.png")


def rate(draw, seeds, mapper=map, clock=time.process_time):
    start = clock()
    for _ in mapper(draw, seeds):
        pass
    return len(seeds) / (clock() - start)


def main(count):
    cv2.setNumThreads(1)
    rate(render_scene, range(count // 4 + 1))  # compiles the kernels and draws most of the tiles
    peer = rate(stored, range(count))
    print(f"decoding a stored 320x320 frame: {peer:.0f} a second")
    scene, crop = (functools.partial(render, version=2) for render in (render_scene, render_crop))
    for name, draw, target in (("320x320 scenes", scene, 45), ("128x128 crops", crop, 60)):
        for part in (1, 2):
            speed = rate(draw, range(part * count, part * count + count // 2))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
                2**20 if sys.platform == "darwin" else 2**10
            )
            print(
                f"{name}, to {part * (count // 2):,}: {speed:.0f} a second a core (target {target}), "
                f"{peer / speed:.1f}x the time of decoding, peak {peak:.0f} MB"
            )
    speed = rate(scene, range(count), thread_map, time.perf_counter)
    print(f"320x320 scenes on {min(get_cpu_count(), 8)} threads: {speed:.0f} a second")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
