"""`hand-bench report` on ten results of RHD's size, as a whole command. The goal is under two seconds.

python tests/benchmarks/bench_report.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hand_bench import get_schema
from hand_bench.data.splits import SplitInfo
from hand_bench.evaluation.accumulator import MetricAccumulator, SampleCounts

FRAMES, RESULTS = 2728, 10


def write_results(directory):
    """Random counts in RHD's largest schema. They compress worse than real ones, so they load more slowly."""
    schema, rng = get_schema("parsing"), np.random.default_rng(0)
    for number in range(RESULTS):
        accumulator = MetricAccumulator(SplitInfo("rhd-parsing", 1, "test", schema, FRAMES))
        for frame in range(FRAMES):
            counts = np.diag(rng.integers(0, 400, len(schema)))
            counts[:, 0] += rng.integers(0, 100, len(schema))
            accumulator.add(SampleCounts(f"{frame:05}", counts, b""))
        accumulator.make_result(gflops=2.0**number, params=10**6).save(directory / f"{number}.json")
    return sorted(directory.glob("*.json"))


def seconds(*arguments):
    def once():
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - started

    return min(once() for _ in range(3))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        command = ("-m", "hand_bench", "report", *write_results(Path(scratch)))
        peer = seconds("-c", "import torch")
        for name, options in (
            ("report", ()),
            ("report --figure", ("--figure", Path(scratch) / "figure.pdf", "--overwrite")),
        ):
            elapsed = seconds(*command, *options)
            print(f"{name}: {elapsed:.2f} s for {RESULTS} results, {elapsed / peer:.2f}x `import torch`")
        imports = subprocess.run(
            [sys.executable, "-X", "importtime", *command], capture_output=True, text=True
        )
        print("torch is imported:", any(line.endswith(" torch") for line in imports.stderr.splitlines()))
