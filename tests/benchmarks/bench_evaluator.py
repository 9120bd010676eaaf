"""Counting, `score`, `evaluate` and `--help`, each beside its peer.

    python tests/benchmarks/bench_evaluator.py RHD_published_v2

The masks are RHD's test masks, repeated as needed; a prediction is its truth shifted by two pixels.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import datasets
import numpy as np
import torch
from PIL import Image
from torchmetrics.classification import MulticlassJaccardIndex

import hand_bench
import zoo
from hand_bench.io.masks import encode_mask


def best_of(count, *works):
    """The least seconds that each takes, run in turn so that all meet the same load."""
    seconds = np.empty((count, len(works)))
    for turn, which in np.ndindex(seconds.shape):
        started = time.perf_counter()
        works[which]()
        seconds[turn, which] = time.perf_counter() - started
    return seconds.min(0)


def counting(pairs):
    tensors = [(torch.from_numpy(truth).long(), torch.from_numpy(guess).long()) for truth, guess in pairs]

    def ours():
        matrix = hand_bench.ConfusionMatrix(33)
        for truth, guess in pairs:
            matrix.update(truth=truth, prediction=guess)
        return matrix.miou

    def peer(**options):
        metric = MulticlassJaccardIndex(33, **options)
        for truth, guess in tensors:
            metric.update(guess, truth)
        return metric.compute().item()

    assert abs(ours() - peer()) < 1e-6
    mine, checked, unchecked = best_of(7, ours, peer, lambda: peer(validate_args=False))
    print(
        f"counting: {1e6 * mine / len(pairs):.0f} us a pair, {checked / mine:.0f}x torchmetrics' defaults,",
        end=" ",
    )
    print(f"{unchecked / mine:.1f}x with its validation off")


def as_files(pairs, count, folder):
    encoded = [(encode_mask(truth), encode_mask(guess)) for truth, guess in pairs]
    for column, name in enumerate(("truth", "predictions")):
        (folder / name).mkdir(parents=True)
        for i in range(count):
            (folder / name / f"{i}.png").write_bytes(encoded[i % len(pairs)][column])
    paths = [str(folder / f"truth/{i}.png") for i in range(count)]
    features = datasets.Features(id=datasets.Value("string"), image=datasets.Image(), mask=datasets.Image())
    return datasets.Dataset.from_dict(
        {"id": list(map(str, range(count))), "image": paths, "mask": paths}, features
    )


def scoring(pairs, folder):
    sets = {count: as_files(pairs, count, folder / str(count)) for count in (2728, 27280)}

    def score(count=2728):
        hand_bench.score(folder / f"{count}/predictions", sets[count], schema="parsing")

    def decode():
        for path in (folder / "2728").glob("*/*.png"):
            np.asarray(Image.open(path))

    mine, floor = best_of(3, score, decode)
    print(f"score: {mine:.2f} s for 2,728 pairs, {mine / floor:.2f}x decoding them on one thread")
    for count in sets:
        tracemalloc.start()
        score(count)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"score: peak {peak:.0f} MB for {count:,} pairs of {count * 2 * 320**2 / 1e6:,.0f} MB")


def evaluating():
    model, test = zoo.get("fingerseg"), hand_bench.load("synth-finger", split="test")
    images = torch.from_numpy(np.stack([np.asarray(image) for image in test["image"]]))

    def bare():
        with torch.inference_mode():
            for batch in images.split(8):
                model(batch.permute(0, 3, 1, 2) / 255).argmax(1)

    mine, floor = best_of(2, lambda: hand_bench.evaluate(model, test), bare)
    print(f"evaluate: {mine:.1f} s for {len(test)} frames, {mine / floor:.2f}x the forward and argmax")


def starting():
    def run(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    mine, peer = best_of(5, run("-m", "hand_bench", "--help"), run("-c", "import torch"))
    print(f"--help: {mine:.2f} s, {mine / peer:.2f}x `import torch`")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HAND_BENCH_HOME"] = scratch
        rhd = hand_bench.load("rhd-parsing", split="test", root=sys.argv[1], partial=True)
        masks = [np.array(mask) for mask in rhd[:200]["mask"]]
        pairs = [(mask, np.roll(mask, 2, (0, 1))) for mask in masks]
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        counting(pairs)
        torch.set_num_threads(threads)
        scoring(pairs, Path(scratch))
        evaluating()
        starting()
