"""The site's images: stored sample predictions, and predictions on photographs of TI1K."""

import io
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from hand_bench.data.registry import load
from hand_bench.io.drawing import draw_overlay
from hand_bench.schemas import Schema
from leaderboard.ranking.boards import Board
from leaderboard.submissions.entry import MAX_SAMPLES, Entry
from leaderboard.submissions.ground_truth import find_ground_truth, load_ground_truth
from leaderboard.submissions.samples import decode_sample

_EXAMPLE_INDEX = 75


def generate_sample_overlays(boards: Sequence[Board]) -> Iterator[tuple[str, bytes]]:
    """Yield the front page's example, each entry's stored samples and their ground truth."""
    finger = load_ground_truth("synth-finger", "finger")
    example = finger.samples[_EXAMPLE_INDEX]
    yield "example.jpg", _encode_overlay(example.image(), np.zeros_like(example.mask()), finger.schema)
    yield "example-labels.jpg", _encode_overlay(example.image(), example.mask(), finger.schema)
    for board in boards:
        entries = [row.entry for row in board.settings if row.entry.samples]
        if not (entries and (ground_truth := find_ground_truth(board.result))):
            continue
        for index, (sample_id, (image, mask)) in enumerate(sorted(ground_truth.shown.items())):
            masks = {f"entries/{entry.key}": decode_sample(entry, sample_id) for entry in entries}
            for stem, each in (masks | {f"boards/{board.slug}-truth": mask}).items():
                yield f"{stem}-{index}.jpg", _encode_overlay(image, each, ground_truth.schema)


def generate_ti1k_overlays(
    entries: Sequence[Entry], names: Mapping[str | None, str]
) -> Iterator[tuple[str, bytes]]:
    """Run each entry's weights, named by SHA-256 in `names`, on evenly spaced test images of TI1K."""
    import zoo

    dataset = load("ti1k", "test")
    images = [dataset[index * len(dataset) // MAX_SAMPLES]["image"] for index in range(MAX_SAMPLES)]
    for entry in entries:
        result = entry.result
        parser = zoo.HandParser(names[result.weights_sha256], schema=result.schema, refine=result.refine)
        for index, (image, parsed) in enumerate(zip(images, parser(images), strict=True)):
            yield f"entries/{entry.key}-ti1k-{index}.jpg", _encode_overlay(image, parsed.mask, parsed.schema)


def _encode_overlay(image: Image.Image, mask: np.ndarray, schema: Schema) -> bytes:
    file = io.BytesIO()
    draw_overlay(image, mask, schema).save(file, "JPEG", quality=88)
    return file.getvalue()
