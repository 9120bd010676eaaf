"""Image fingerprints: find copies of an image, and group the frames that show the same scene.

A fingerprint is the image in greyscale, downsampled to 16 x 16 cells, so it is as private as the image.
Re-encoding changes every cell by a level or two, while a hand that has moved changes a few cells by much
more, so copies are compared by their largest cell difference. Perceptual hashes, which count differing
bits, cannot separate a fixed camera's frames. Scenes are compared by the correlation of their edges.
"""

import base64
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from hand_bench.errors import HandBenchError

PREFIX = "grey16:"

_GRID = 16
_ADJACENT_CORRELATION = 0.45
_MOVING_CORRELATION, _BRIGHTNESS_CORRELATION = 0.2, 0.8
_DISTANT_CORRELATION = 0.65
_STATIC_FRACTION, _STATIC_TOLERANCE = 0.75, 2
_BLOCK_SIZE = 512
_HASH_COUNT = 6

IndexPairs = tuple[np.ndarray, np.ndarray]


def compute_fingerprint(image: Image.Image) -> str:
    """Return one line of text that starts with `PREFIX`. `image` is as `read_image` returns it."""
    # The bilinear filter weights pixels by position. A plain mean would miss a hand that moves within a cell.
    cells = image.convert("L").resize((_GRID, _GRID), Image.Resampling.BILINEAR)
    # A small image has few pixels in a cell, so less of the compression noise averages out.
    tolerance = 2 + 200 // max(min(image.size), _GRID)
    return PREFIX + base64.b64encode(bytes([tolerance]) + cells.tobytes()).decode()


class FingerprintIndex:
    """Finds the re-encoded, resized and mirrored copies of an image among `fingerprints`."""

    def __init__(self, fingerprints: Iterable[str], *, tolerance_scale: int = 1) -> None:
        self._scale = tolerance_scale
        self._tolerances, cells = _decode_fingerprints(fingerprints)
        self._cells = np.ascontiguousarray(cells.reshape(-1, _GRID**2).T)
        sample = self._cells[:, :: max(1, len(cells) // 1000)]
        # The cells with the most variance exclude the most candidates, so they are compared first.
        self._order = np.argsort(-sample.std(axis=1)) if len(cells) else np.arange(_GRID**2)

    def matches(self, fingerprint: str) -> list[int]:
        """Return the indices of the copies of the image with this fingerprint."""
        [tolerance], [grid] = _decode_fingerprints([fingerprint])
        limits, matched = self._scale * np.maximum(self._tolerances, tolerance), set()
        for cells in (grid.ravel(), grid[:, ::-1].ravel()):
            found = np.flatnonzero(np.abs(self._cells[self._order[0]] - cells[self._order[0]]) <= limits)
            for compared in np.split(self._order, [1, 3, 8, 32])[1:]:
                differences = np.abs(self._cells[compared[:, None], found] - cells[compared, None])
                found = found[differences.max(axis=0) <= limits[found]]
            matched.update(found.tolist())
        return sorted(matched)


def group_fingerprints(fingerprints: Sequence[str]) -> list[int]:
    """Return, for each frame, the lowest index among the frames that show the same scene or its mirror.

    Frames that are adjacent in `fingerprints` are linked at a lower correlation than distant ones, and the
    links are transitive. The time is linear in the frame count.
    """
    cells = _decode_fingerprints(fingerprints)[1]
    labels = np.arange(len(cells))
    for first, second in itertools.chain(_link_adjacent(cells), _link_distant(cells, labels)):
        while (differing := labels[first] != labels[second]).any():  # vectorised union-find
            first, second = first[differing], second[differing]
            roots = np.stack([labels[first], labels[second]])
            labels[roots.max(axis=0)] = roots.min(axis=0)
            while (labels != (parents := labels[labels])).any():
                labels[:] = parents
    return labels.tolist()


def _link_adjacent(cells: np.ndarray) -> Iterator[IndexPairs]:
    """Link each frame to the next two if most cells are static, or the edges agree within a shift of 1."""
    # Uniform images have no edges. Their copies are adjacent in the order of brightness.
    order = np.argsort(cells.sum(axis=(1, 2)), kind="stable")
    copies = np.abs(np.diff(cells[order], axis=0)).max(axis=(1, 2)) <= _STATIC_TOLERANCE
    yield order[:-1][copies], order[1:][copies]
    for start in range(0, len(cells), _BLOCK_SIZE):
        block = cells[start : start + _BLOCK_SIZE + 2]
        edges = _compute_edges(block)
        crops = [
            _normalise(edges[..., y : y + 12, x : x + 12]) for y, x in itertools.product(range(3), repeat=2)
        ]
        brightness = _normalise(block - block.mean(axis=(1, 2), keepdims=True))
        for step in (1, 2):
            static = (np.abs(block[step:] - block[:-step]) <= _STATIC_TOLERANCE).mean(axis=(1, 2))
            correlation = np.max([np.vecdot(crops[4][:-step], crop[step:]) for crop in crops], axis=0)
            # A moving camera displaces the edges, but keeps the layout of light and dark.
            same_layout = np.vecdot(brightness[:-step], brightness[step:]) >= _BRIGHTNESS_CORRELATION
            threshold = np.where(same_layout, _MOVING_CORRELATION, _ADJACENT_CORRELATION)
            linked = np.flatnonzero((static >= _STATIC_FRACTION) | (correlation >= threshold))
            yield start + linked, start + linked + step


def _link_distant(cells: np.ndarray, labels: np.ndarray) -> Iterator[IndexPairs]:
    """Link similar frames in any order: sort by a locality-sensitive hash, and compare within blocks.

    `labels` are the caller's current groups, within which no link is needed.
    """
    if len(cells) < 2:
        return
    # With each frame as an even and an odd part under mirroring, |odd . odd| tries both orientations.
    even, odd = np.empty((2, len(cells), 196), np.float32)
    for start in range(0, len(cells), _BLOCK_SIZE):
        edges = _compute_edges(cells[start : start + _BLOCK_SIZE])
        left, right = edges[..., :7], edges[..., :6:-1]
        parts = _normalise(np.stack([left + right, left - right], axis=1))
        even[start : start + _BLOCK_SIZE], odd[start : start + _BLOCK_SIZE] = np.split(parts, 2, axis=1)
    random = np.random.RandomState(0)  # a frozen stream, so that splits do not depend on NumPy's version
    exhaustive = len(cells) <= _HASH_COUNT * _BLOCK_SIZE
    for _ in range(1 if exhaustive else _HASH_COUNT):
        projections = even @ random.standard_normal((196, 32)).astype(np.float32)
        order = np.lexsort((projections > np.median(projections, axis=0)).T)
        links = []
        for block in np.array_split(order, 1 if exhaustive else len(cells) // _BLOCK_SIZE):
            block_even, block_odd, groups = even[block], odd[block], labels[block]
            similar = block_even @ block_even.T + np.abs(block_odd @ block_odd.T) >= _DISTANT_CORRELATION
            links.append(block[np.argwhere(np.triu(similar & (groups[:, None] != groups)))])
            if sum(map(len, links)) > len(cells):
                yield tuple(np.concatenate(links).T)
                links.clear()
        if links:
            yield tuple(np.concatenate(links).T)


def _compute_edges(cells: np.ndarray) -> np.ndarray:
    """Return N x 2 x 14 x 14 second differences, saturated so that a moving hand does not dominate them."""
    edges = np.stack([np.diff(cells, 2, axis=1)[:, :, 1:-1], np.diff(cells, 2, axis=2)[:, 1:-1]], axis=1)
    return edges / (np.abs(edges) + np.float32(4))


def _normalise(features: np.ndarray) -> np.ndarray:
    vectors = features.reshape(len(features), -1)
    return vectors / (np.sqrt(np.vecdot(vectors, vectors))[:, None] + 1e-6)


def _decode_fingerprints(fingerprints: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return N tolerances and N x 16 x 16 cells, as int16."""
    try:
        rows = [np.frombuffer(base64.b64decode(text.removeprefix(PREFIX)), np.uint8) for text in fingerprints]
        decoded = np.array(rows, np.int16).reshape(len(rows), 1 + _GRID**2)
    except ValueError as error:
        raise HandBenchError(f"An image fingerprint is malformed: {error}") from error
    return decoded[:, 0], decoded[:, 1:].reshape(-1, _GRID, _GRID)
