"""Latency, peak memory and start-up of `HandParser` on real frames, beside MediaPipe. It needs Linux.

    HAND_BENCH_SAMPLES=... python tests/benchmarks/bench_track.py fingerseg.onnx --peer PYTHON

PYTHON is the interpreter of an environment with mediapipe==0.10.21. Each timing has a process of its own, and
starts from RGB frames in memory. Ours ends with the mask, the joints and the raised fingers, and MediaPipe's
with its landmarks and its selfie mask. A ratio above 1 means that hand-bench is faster or smaller.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = Path(os.environ["HAND_BENCH_SAMPLES"]).resolve() / "data"
CLIP = DATA / "real/webcam.mp4"
WORKER = Path(__file__).with_name("timing_worker.py").resolve()
# Name: mode, file, width (0 keeps the file's), frame count, and MediaPipe's limits on the number of hands.
CASES = {
    "track": ("video", CLIP, 0, 600, (2, 1)),
    "image": ("image", CLIP, 0, 60, (2,)),
    "720p": ("video", CLIP, 1280, 100, (2,)),
    "1080p": ("video", CLIP, 1920, 100, (2,)),
    "12mp": ("image", CLIP, 4000, 5, (2,)),
    "six-hands": ("video", DATA / "faults/crowds/six.mp4", 0, 60, (6,)),
}


def run_worker(python, *arguments, cwd=None):
    """Return the worker's measurements, with the seconds until its first result and its exit."""
    start, command = time.perf_counter(), [python, WORKER, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=cwd) as process:
        process.stdout.readline()
        first_seconds, output = time.perf_counter() - start, process.stdout.read()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return json.loads(output) | {"start_s": first_seconds, "total_s": time.perf_counter() - start}


def run_command(model, directory):
    start = time.perf_counter()
    arguments = ["predict", CLIP, "--model", model, "--out", directory, "--overwrite"]
    subprocess.run([sys.executable, "-m", "hand_bench", *arguments], check=True, stdout=subprocess.DEVNULL)
    return {"total_s": time.perf_counter() - start}


def print_rows(title, key, unit, own, peers):
    print(title)
    for name, measured in (peers | own).items():
        ratios = ", ".join(f"{peer[key] / measured[key]:.2f}x" for peer in peers.values() if name in own)
        hands = f"{measured['hands']:5.2f} hands a frame  " if key == "ms" else ""
        print(f"  {name:<24}{measured[key]:8.2f} {unit:<4}{hands}{ratios}", flush=True)


def main():
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("models", nargs="+")
    options.add_argument("--peer", help="a Python with mediapipe==0.10.21")
    options.add_argument("--cases", nargs="+", choices=[*CASES, "command"], default=[*CASES, "command"])
    options.add_argument("--frames", type=int, default=600, help="the most frames to time in a case")
    arguments = options.parse_args()
    for name in filter(CASES.__contains__, arguments.cases):
        mode, path, width, count, limits = CASES[name]
        case = mode, path, width, min(count, arguments.frames)
        own = {Path(model).name: run_worker(sys.executable, model, *case, 0) for model in arguments.models}
        peers = {
            f"MediaPipe, max {limit}": run_worker(arguments.peer, "mediapipe", *case, limit)
            for limit in (limits if arguments.peer else ())
        }
        print_rows(name, "ms", "ms", own, peers)
        if name == "track":
            print_rows("peak memory while tracking", "peak_mb", "MB", own, peers)
            print_rows("from starting Python to the first hand", "start_s", "s", own, peers)
    if "command" in arguments.cases:
        with tempfile.TemporaryDirectory() as directory:
            own = {Path(model).name: run_command(model, directory) for model in arguments.models}
            case = "mediapipe", "command", CLIP, 0, 600, 2
            peers = {"MediaPipe": run_worker(arguments.peer, *case, cwd=directory)} if arguments.peer else {}
        print_rows("the command on the clip: start, decode, parse, draw, encode", "total_s", "s", own, peers)


if __name__ == "__main__":
    main()
