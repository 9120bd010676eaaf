"""Time `to_torch` beside a plain PIL dataset over the same PNG files, each with two loader workers.

python tests/benchmarks/bench_to_torch.py [FRAME_COUNT]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

import hand_bench


class PlainDataset(torch.utils.data.Dataset):
    def __init__(self, root):
        self.paths = sorted((root / "images").iterdir())

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        image = torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1)
        mask = torch.from_numpy(np.array(Image.open(path.parents[1] / "masks" / path.name))).long()
        return tv_tensors.Image(image), tv_tensors.Mask(mask)


def write_frames(root, frame_count):
    """Write the rendered test frames as PNG files, repeated up to `frame_count`."""
    frames = hand_bench.load("synth-finger", split=f"test[:{min(frame_count, 100)}]")
    for column in ("image", "mask"):
        (directory := root / f"{column}s").mkdir(parents=True)
        for index in range(frame_count):
            path = directory / f"{index:05}.png"
            if index < len(frames):
                frames[index][column].save(path)
            else:
                path.write_bytes((directory / f"{index % len(frames):05}.png").read_bytes())


def time_epoch(dataset):
    """Return the seconds of one epoch, including the workers' start."""
    start = time.perf_counter()
    for _ in torch.utils.data.DataLoader(dataset, batch_size=16, shuffle=True, num_workers=2):
        pass
    return time.perf_counter() - start


def time_sample(dataset):
    """Return the CPU milliseconds of one sample in this process."""
    start = time.process_time()
    for index in range(100):
        dataset[index % len(dataset)]
    return (time.process_time() - start) * 10


def main(frame_count=3000):
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HAND_BENCH_HOME"], root = f"{directory}/home", Path(directory, "frames")
        write_frames(root, frame_count)
        split = hand_bench.load("folder", "all", root=root, schema="finger")
        datasets = {"plain PIL": PlainDataset(root), "to_torch": hand_bench.to_torch(split)}
        rounds = [
            {name: (time_epoch(each), time_sample(each)) for name, each in datasets.items()} for _ in range(3)
        ]
        for name in datasets:
            seconds, milliseconds = np.min([each[name] for each in rounds], axis=0)
            print(
                f"{name}: {frame_count / seconds:.0f} frames a second, {milliseconds:.2f} ms of CPU a frame"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
