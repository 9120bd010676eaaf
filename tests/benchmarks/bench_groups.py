"""Time frame grouping on up to 100,000 fingerprints, from a fixed camera and from unrelated scenes.

python tests/benchmarks/bench_groups.py
"""

import base64
import time

import numpy as np

from hand_bench.data.groups import group_frames
from hand_bench.io.fingerprints import PREFIX


def make_fingerprints(frame_count, scene_count, rng):
    """Each frame is its scene with sensor noise and a hand at a random position."""
    scenes = rng.integers(20, 220, (scene_count, 16, 16), np.uint8)
    cells = scenes[np.arange(frame_count) * scene_count // frame_count]
    cells += rng.integers(0, 3, cells.shape, np.uint8)
    for frame, (top, left) in zip(cells, rng.integers(0, 12, (frame_count, 2)), strict=True):
        frame[top : top + 4, left : left + 4] = 240
    return [PREFIX + base64.b64encode(b"\2" + frame.tobytes()).decode() for frame in cells]


def main():
    rng = np.random.default_rng(0)
    for frame_count in (10_000, 100_000):
        cases = {"fixed camera": 1, "clips of 100, shuffled": frame_count // 100, "unrelated": frame_count}
        for name, scene_count in cases.items():
            fingerprints = make_fingerprints(frame_count, scene_count, rng)
            order = rng.permutation(frame_count) if "shuffled" in name else range(frame_count)
            start = time.process_time()
            groups = group_frames([f"frame_{index}" for index in order], fingerprints)
            seconds = time.process_time() - start
            print(f"{frame_count:,} frames, {name}: {len(set(groups)):,} groups in {seconds:.1f} CPU seconds")


if __name__ == "__main__":
    main()
