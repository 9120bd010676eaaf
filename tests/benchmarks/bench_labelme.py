"""Preparing VGA LabelMe files, beside only decoding and drawing them, and beside exporting their masks.

python tests/benchmarks/bench_labelme.py [COUNT ...]    (default: 1000 10000)
"""

import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from hand_bench import get_schema

NAMES = get_schema("finger").names


def write_files(folder, count):
    random = np.random.default_rng(0)
    scene = Image.fromarray(random.integers(0, 256, (60, 80, 3), np.uint8)).resize((640, 480))
    turns = np.linspace(0, 2 * np.pi, 30, endpoint=False)
    circle = np.stack([np.cos(turns), np.sin(turns)], axis=1)
    for number in range(count):
        image = scene.copy()
        ImageDraw.Draw(image).text((10, 10), str(number), font_size=30)
        image.save(folder / f"{number}.jpg", quality=90)
        radii = {name: (150, 220) if name == "person" else (12, 45) for name in NAMES[1:]}
        shapes = [
            {"label": name, "points": (random.uniform(200, 400, 2) + circle * radius).tolist()}
            for name, radius in radii.items()
        ]
        (folder / f"{number}.json").write_text(json.dumps({"shapes": shapes, "imagePath": f"{number}.jpg"}))


def decode_and_draw(folder):
    for path in folder.glob("*.json"):
        document = json.loads(path.read_bytes())
        image = Image.open(io.BytesIO((folder / document["imagePath"]).read_bytes()))
        image.load()
        pen = ImageDraw.Draw(Image.new("L", image.size))
        for shape in document["shapes"]:
            pen.polygon([tuple(point) for point in shape["points"]], fill=NAMES.index(shape["label"]))


def export(folder):
    """What a script around labelme's method does: one full-size stencil a shape, and a PNG a file."""
    for path in folder.glob("*.json"):
        document = json.loads(path.read_bytes())
        image = np.asarray(Image.open(folder / document["imagePath"]))
        ids = np.zeros(image.shape[:2], np.uint8)
        for shape in document["shapes"]:
            stencil = Image.new("L", ids.shape[::-1])
            ImageDraw.Draw(stencil).polygon([tuple(point) for point in shape["points"]], fill=1)
            ids[np.array(stencil, bool)] = NAMES.index(shape["label"])
        Image.fromarray(ids).save(io.BytesIO(), "PNG")


def timed(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def measure(folder):
    from hand_bench import load
    from hand_bench.data.custom.prepare import prepare_dataset
    from hand_bench.data.registry import DatasetOptions

    floor = timed(decode_and_draw, Path(folder))
    peer = timed(export, Path(folder))
    first = timed(prepare_dataset, "folder", None, DatasetOptions(root=folder, schema="finger"))
    second = timed(load, "folder")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        f"prepare {first:.1f} s, {first / floor:.2f}x decoding and drawing, {first / peer:.2f}x an export; "
        f"second load {second:.2f} s, peak {peak:.0f} MB"
    )


def main(counts):
    for count in counts:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
            write_files(Path(folder), count)
            print(f"{count:>6,} files: ", end="", flush=True)
            # A process of its own, so that each size has its own peak memory.
            command = [sys.executable, __file__, "--measure", folder]
            subprocess.run(command, check=True, env={**os.environ, "HAND_BENCH_HOME": home})


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2])
    else:
        main([int(count) for count in sys.argv[1:]] or [1000, 10_000])
