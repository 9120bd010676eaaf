"""Building a board of generated entries the size of RHD's test split, beside only reading their files."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from hand_bench import ConfusionMatrix, Result, get_schema
from hand_bench.data.registry import DATASETS
from hand_bench.evaluation.result import PerImage, compute_scores
from hand_bench.io.files import write_text
from leaderboard.pages.build import build_site
from leaderboard.submissions import store
from leaderboard.submissions.entry import Entry

FRAMES = 2728


def make_result(dataset, true, seed):
    """Each class loses some of its pixels to the next."""
    schema, random = get_schema(DATASETS[dataset].schema), np.random.default_rng(seed)
    hits = (true * random.uniform(random.uniform(0.3, 0.9), 1, true.shape)).astype(np.int64)
    missed = true - hits
    matrix = ConfusionMatrix.from_counts(np.diag(hits.sum(0)) + np.roll(np.diag(missed.sum(0)), 1, 1))
    counts = np.stack([hits, true, hits + np.roll(missed, 1, 1)], 1)
    return Result(
        dataset=dataset,
        dataset_version=1,
        split="test",
        schema=schema.name,
        samples=FRAMES,
        partial=False,
        digest="0" * 64,
        scored_gflops=random.uniform(1, 100),
        versions={},
        confusion=matrix.counts.tolist(),
        per_image=PerImage.pack([f"{frame:05}" for frame in range(FRAMES)], counts),
        **compute_scores(matrix, schema.names, schema.hand_ids),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=500)
    parser.add_argument("--dataset", choices=["rhd-finger", "rhd-parsing"], default="rhd-finger")
    arguments = parser.parse_args()
    # Every class in every frame, at random, compresses worse than real counts do.
    classes = len(get_schema(DATASETS[arguments.dataset].schema))
    true = np.random.default_rng(0).integers(1000, size=(FRAMES, classes))
    true[:, 0] = 320 * 320 - true[:, 1:].sum(1)
    with tempfile.TemporaryDirectory() as directory:
        board = Path(directory, "board")
        for index in range(arguments.entries):
            entry = Entry(name=f"Model {index}", result=make_result(arguments.dataset, true, index))
            write_text(store.get_entry_path(board, entry), entry.to_json())
        files = store.find_files(board)
        start = time.perf_counter()
        for path in files:
            store.load_entry(board, path)
        read = time.perf_counter() - start
        start, cpu = time.perf_counter(), time.process_time()
        build_site(board, Path(directory, "site"))
        built, cpu = time.perf_counter() - start, time.process_time() - cpu
        largest = max(path.stat().st_size for path in files)
    print(f"{len(files)} entries of {FRAMES:,} frames on {arguments.dataset}, up to {largest / 1e6:.2f} MB")
    print(f"read and validate  {read:.1f} s")
    print(f"build              {built:.1f} s ({cpu:.1f} s of CPU), {built / read:.1f} times as long")


if __name__ == "__main__":
    main()
