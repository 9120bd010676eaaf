"""The test splits that ship in the package, against which an entry can be checked in full."""

from functools import cache, cached_property

import numpy as np

from hand_bench.data.registry import DATASETS, DatasetEntry, load
from hand_bench.data.splits import iterate_samples
from hand_bench.evaluation.accumulator import hash_pixels, hash_split
from hand_bench.evaluation.breakdown import ATTRIBUTES
from hand_bench.evaluation.result import Result
from hand_bench.schemas import get_schema
from leaderboard.submissions.entry import MAX_SAMPLES


class BuiltInGroundTruth:
    """Lists are in the order of the sorted ids, as in a result. Frames are decoded only when needed."""

    def __init__(self, dataset: str, schema: str) -> None:
        self.schema = get_schema(schema)
        self.samples = sorted(
            iterate_samples(load(dataset, "test", schema=schema)), key=lambda sample: sample.id
        )
        self.ids = [sample.id for sample in self.samples]
        self.attributes = {column: [sample.row[column] for sample in self.samples] for column in ATTRIBUTES}
        # Every entry shows the same frames, so a submitter cannot select them.
        shown = self.samples[:: len(self.ids) // MAX_SAMPLES][:MAX_SAMPLES]
        self.shown = {sample.id: (sample.image(), sample.mask()) for sample in shown}

    @cached_property
    def digest_and_pixels(self) -> tuple[str, np.ndarray]:
        """The digest of the masks, and each one's number of pixels by class."""
        digests, pixels = {}, []
        for sample in self.samples:
            mask = sample.mask()
            digests[sample.id] = hash_pixels(mask)
            pixels.append(np.bincount(mask.ravel(), minlength=256)[: len(self.schema)])
        return hash_split(digests), np.array(pixels)

    @cached_property
    def image_digest(self) -> str:
        return hash_split({sample.id: hash_pixels(np.asarray(sample.image())) for sample in self.samples})


load_ground_truth = cache(BuiltInGroundTruth)


def get_benchmark(dataset: str) -> DatasetEntry | None:
    """Return the registry's entry for a benchmark dataset, or None for a user's own data."""
    benchmark = DATASETS.get(dataset)
    return benchmark if benchmark and benchmark.benchmark else None


def find_ground_truth(result: Result) -> BuiltInGroundTruth | None:
    benchmark = get_benchmark(result.dataset)
    return load_ground_truth(result.dataset, result.schema) if benchmark and benchmark.built_in else None
