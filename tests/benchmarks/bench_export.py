"""Exported files beside torch: time a frame, agreement with `predict`, and the mIoU that int8 loses.

    python tests/benchmarks/bench_export.py [MODEL] [--photos DIR] [--frames 24] [--keep DIR]

The images are rendered validation frames of 480x640, or those in `--photos`. Agreement is the fraction of
pixels with the same class, among those that either mask calls a hand. Exporting the two files takes about
a minute, which `--keep` saves on later runs.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import hand_bench
import zoo
from hand_bench.backends.onnx_network import OnnxNetwork
from hand_bench.io.media import list_media
from hand_bench.render import render_scene
from zoo.export.writer import export

FINGER = hand_bench.get_schema("finger")


def run_graph(network, image):
    return network(image)["mask"]


def compute_agreement(masks, references):
    actual, expected = (np.concatenate([mask.ravel() for mask in each]) for each in (masks, references))
    is_hand = np.isin(actual, FINGER.hand_ids) | np.isin(expected, FINGER.hand_ids)
    return np.mean(actual[is_hand] == expected[is_hand])


def print_report(title, predictors, images, ground_truths):
    """Interleave the predictors, so that a change in the machine's load affects all equally."""
    seconds, masks = {name: [] for name in predictors}, {name: [] for name in predictors}
    for image in [images[0], *images]:
        for name, predict in predictors.items():
            start = time.perf_counter()
            masks[name].append(predict(image))
            seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(own[1:]) for name, own in seconds.items()}
    first = next(iter(predictors))
    print(f"\n{title}")
    for name, median in medians.items():
        line = f"  {name:<24}{1000 * median:8.1f} ms {medians[first] / median:6.2f}x"
        line += f"   agrees on {100 * compute_agreement(masks[name][1:], masks[first][1:]):6.2f}%"
        if ground_truths:
            matrix = hand_bench.ConfusionMatrix(len(FINGER))
            for truth, mask in zip(ground_truths, masks[name][1:], strict=True):
                matrix.update(truth=truth, prediction=mask)
            line += f"   mIoU {100 * matrix.miou:.2f}"
        print(line, flush=True)


def main(arguments, directory):
    model = zoo.get(arguments.model, pretrained=True, schema=FINGER)
    if arguments.photos:
        files = list_media(arguments.photos).files
        files = files[:: max(1, len(files) // arguments.frames)][: arguments.frames]
        images, ground_truths = [np.asarray(hand_bench.read_image(file)) for file in files], None
    else:
        frames = [render_scene(seed, (480, 640), split="val") for seed in range(arguments.frames)]
        images = [frame.image for frame in frames]
        ground_truths = [hand_bench.get_schema("parts").merge(frame.mask, FINGER) for frame in frames]
    print(f"{arguments.model} on {len(images)} images, with {torch.get_num_threads()} threads")

    models, files = {"torch": model}, {}
    for precision in ("float32", "int8"):
        path = directory / f"{model.provenance().weights_sha256[:12]}-{precision}.onnx"
        if not path.exists():
            export(model, path, int8=precision == "int8")
        models[precision], files[f"{precision} file alone"] = (
            zoo.get(path),
            partial(run_graph, OnnxNetwork(path, path)),
        )
    for title, refine in (("Two passes", True), ("One pass", False)):
        predictors = {
            f"predict, {name}": partial(zoo.predict, m, refine=refine) for name, m in models.items()
        }
        print_report(title, predictors if refine else predictors | files, images, ground_truths)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="fingerseg")
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--frames", type=int, default=24)
    parser.add_argument("--keep", type=Path, help="keep the exports here, and use those that are there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments, arguments.keep or Path(scratch))
