"""Splitting a segmenter's mask into hands."""

from typing import NamedTuple

import cv2
import numpy as np

from hand_bench.inference.anatomy import LEFT, OTHER, PALM, RIGHT, THUMB, Anatomy
from hand_bench.inference.logits import LogitLayer, compute_softmax
from hand_bench.inference.results import Instance
from hand_bench.inference.rois import MIN_HAND_SIDE, clip_box, get_slices
from hand_bench.schemas import IGNORE

_MAP_SIDE = 160  # hands are separated on a grid with about this many cells along the searched side
_MAX_PIECES = 256  # bounds the work on a mask of noise
_FRAGMENT_GAP = 0.3  # a fragment this near a hand, in that hand's lengths, belongs to it
_FINGER_GAP = 0.8  # the same between fingers whose palm is hidden
_FRAGMENT_AREA = 0.25  # of that hand's area, if the schema has no fingers to identify a fragment by
_SECOND_HAND_EVIDENCE = 0.3  # in rendered crops, 4 in 5 touching pairs have this much, and 1% of single hands
_MIN_PART_PROBABILITY = 0.25  # a region whose best part has a lower mean probability is not a hand
_SQUARE = np.ones((3, 3), np.uint8)


def find_instances(
    mask: np.ndarray, logits: np.ndarray, origin: tuple[int, int], anatomy: Anatomy, searched_side: float
) -> list[Instance]:
    """The hands in a rectangle of an image's mask.

    Args:
        mask: H x W class ids.
        logits: The C x h x w logits that the mask came from.
        origin: The rectangle's left and top in the image.
        anatomy: The tables of the mask's schema.
        searched_side: The side of the image or tile that was searched. Size thresholds scale with it.
    """
    grid = _Grid(mask, logits, anatomy, max(1, round(searched_side / _MAP_SIDE)))
    pieces = [
        piece
        for touching in grid.find_components(np.arange(len(grid.parts)), _SQUARE)
        for one_side in _split_by_side(touching, grid)
        for piece in _split_by_palm(one_side, grid)
    ]
    hands = [
        hand
        for hand in _join_fragments(pieces, grid)
        if len(hand) * grid.step**2 >= (MIN_HAND_SIDE * searched_side) ** 2
        and grid.sample_probabilities(hand).best_part.mean() >= _MIN_PART_PROBABILITY
    ]
    return grid.make_instances(hands[:255], origin)


class _Probabilities(NamedTuple):
    hand: np.ndarray
    left: np.ndarray
    right: np.ndarray
    best_part: np.ndarray


class _Grid:
    """Every `step`th pixel of a mask. A set of its hand cells is an array of indices into its lists."""

    def __init__(self, mask: np.ndarray, logits: np.ndarray, anatomy: Anatomy, step: int) -> None:
        self.mask, self.logits, self.anatomy, self.step = mask, logits, anatomy, step
        ids = mask[::step, ::step]
        self.shape = ids.shape
        self.rows, self.columns = np.nonzero(cv2.LUT(ids, anatomy.part))
        ids = ids[self.rows, self.columns]
        self.parts, self.sides = anatomy.part[ids], anatomy.side[ids]

    def find_components(self, cells: np.ndarray, dilation: np.ndarray | None = None) -> list[np.ndarray]:
        """The cells in groups that touch, or would if dilated. The largest group is first."""
        drawn = self._draw_cells(cells)
        labels = cv2.connectedComponents(drawn if dilation is None else cv2.dilate(drawn, dilation))[1]
        labels = labels[self.rows[cells], self.columns[cells]]
        sizes = np.bincount(labels)
        largest = np.argsort(-sizes, kind="stable")[:_MAX_PIECES]
        return [cells[labels == label] for label in largest if sizes[label]]

    def compute_distances(self, cells: np.ndarray) -> np.ndarray:
        """From each hand cell to the nearest of these."""
        return cv2.distanceTransform(1 - self._draw_cells(cells), cv2.DIST_L2, 3)[self.rows, self.columns]

    def get_side(self, cells: np.ndarray) -> int:
        return int(np.bincount(self.sides[cells]).argmax())

    def get_extent(self, cells: np.ndarray) -> int:
        return 1 + int(max(np.ptp(self.rows[cells]), np.ptp(self.columns[cells])))

    def sample_probabilities(self, cells: np.ndarray) -> _Probabilities:
        """At a few hundred of the cells."""
        cells = cells[:: 1 + len(cells) // 400]
        classes, height, width = self.logits.shape
        rows = (2 * self.rows[cells] * self.step + 1) * height // (2 * self.mask.shape[0])
        columns = (2 * self.columns[cells] * self.step + 1) * width // (2 * self.mask.shape[1])
        logits = self.logits[:, rows, columns]
        each = compute_softmax(logits)
        parts = (self.anatomy.part[:classes] == np.arange(THUMB, OTHER + 1)[:, None]) @ each
        left, right = (self.anatomy.side[:classes] == [[LEFT], [RIGHT]]) @ each
        return _Probabilities(parts.sum(0), left, right, parts.max(0))

    def make_instances(self, hands: list[np.ndarray], origin: tuple[int, int]) -> list[Instance]:
        """At full size. A pixel belongs to a hand of its own side that is next to it, or else to any."""
        owners = np.zeros((3, *self.shape), np.uint8)  # for pixels of each side number
        for number, cells in enumerate(hands, 1):
            owners[0, self.rows[cells], self.columns[cells]] = number
            owners[self.get_side(cells), self.rows[cells], self.columns[cells]] = number
        for layer in [*owners] * 2:
            np.copyto(layer, cv2.dilate(layer, _SQUARE), where=layer == 0)
        owners = np.where(owners, owners, owners[0])
        return [self._make_instance(cells, owners == number, origin) for number, cells in enumerate(hands, 1)]

    def _make_instance(self, cells: np.ndarray, owned: np.ndarray, origin: tuple[int, int]) -> Instance:
        # One bit for each side number, so that only one array is enlarged.
        bits = owned[0] + np.uint8(2) * owned[LEFT] + np.uint8(4) * owned[RIGHT]
        bit_of_id = (self.anatomy.part > 0) * (np.uint8(1) << self.anatomy.side)
        x, y, width, height = cv2.boundingRect(bits)
        left, top = x * self.step, y * self.step
        ids = self.mask[top : top + height * self.step, left : left + width * self.step]
        bits = bits[y : y + height, x : x + width].repeat(self.step, 1).repeat(self.step, 0)
        pixels = bits[: ids.shape[0], : ids.shape[1]] & cv2.LUT(ids, bit_of_id) > 0
        box = left, top, left + ids.shape[1], top + ids.shape[0]
        # Only the logits around the hand are kept, for its alpha.
        scale = np.tile(np.divide(self.logits.shape[1:], self.mask.shape)[::-1], 2)
        kept = clip_box(scale * box, self.logits.shape[1:], margin=2)
        layer = LogitLayer(self.logits[:, *get_slices(kept)].copy(), (kept / scale + origin * 2).tolist())
        hand, on_left, on_right, _ = self.sample_probabilities(cells)
        score, rightness = min(float(hand.mean()), 1), float((on_right - on_left).mean())
        ids = np.where(pixels, ids, np.uint8(IGNORE))
        box = tuple(np.add(box, origin * 2).tolist())
        return Instance(box, ids, score, rightness, layer, self.anatomy.is_hand).replace_ids(ids)

    def _draw_cells(self, cells: np.ndarray) -> np.ndarray:
        drawn = np.zeros(self.shape, np.uint8)
        drawn[self.rows[cells], self.columns[cells]] = 1
        return drawn


def _split_by_side(cells: np.ndarray, grid: _Grid) -> list[np.ndarray]:
    """Left and right classes that touch are two hands if the model is confident of both, and otherwise one.

    The evidence is the mean cost in log-odds of giving all the cells one side.
    """
    is_left = grid.sides[cells] == LEFT
    if not (is_left.any() and (grid.sides[cells] == RIGHT).any()):
        return [cells]
    _, left, right, _ = grid.sample_probabilities(cells)
    log_odds = np.log(right + 1e-30) - np.log(left + 1e-30)
    if min(log_odds.clip(0).mean(), (-log_odds).clip(0).mean()) < _SECOND_HAND_EVIDENCE:
        return [cells]
    return [*grid.find_components(cells[is_left], _SQUARE), *grid.find_components(cells[~is_left], _SQUARE)]


def _split_by_palm(cells: np.ndarray, grid: _Grid) -> list[np.ndarray]:
    """Two people's right hands may touch. They show as two palms, each with the same kinds of finger."""
    parts = grid.parts[cells]
    palms = grid.find_components(cells[parts == PALM])[:2]
    if len(palms) < 2 or len(palms[1]) < 0.08 * len(cells):
        return [cells]
    first, second = map(grid.compute_distances, palms)
    is_second = second < first
    for finger in range(THUMB, PALM):
        for piece in grid.find_components(cells[parts == finger]):
            is_second[piece] = second[piece].min() < first[piece].min()
    halves = [cells[~is_second[cells]], cells[is_second[cells]]]
    return halves if len(_list_parts(halves[0], grid) & _list_parts(halves[1], grid)) >= 3 else [cells]


def _join_fragments(pieces: list[np.ndarray], grid: _Grid) -> list[np.ndarray]:
    """A finger may be cut off from its hand, by an object or by a gap in the mask."""
    if len(pieces) < 2:
        return pieces
    hands: list[np.ndarray] = []
    gaps: list[np.ndarray] = []  # for each hand, how far each cell is from its first piece, in its lengths
    for piece in sorted(pieces, key=len, reverse=True)[:_MAX_PIECES]:
        near = [
            (grid.get_side(piece) != grid.get_side(hand), distance, index)
            for index, (hand, gap) in enumerate(zip(hands, gaps, strict=True))
            if (distance := gap[piece].min()) < _FRAGMENT_GAP
            or (distance < _FINGER_GAP and _are_other_fingers(piece, hand, grid))
        ]
        if near and _is_fragment(piece, hands[nearest := min(near)[2]], grid):
            hands[nearest] = np.concatenate([hands[nearest], piece])
        else:
            hands.append(piece)
            gaps.append(grid.compute_distances(piece) / grid.get_extent(piece))
    return hands


def _are_other_fingers(piece: np.ndarray, hand: np.ndarray, grid: _Grid) -> bool:
    """Whether both are only fingers, of one side, and none is in both."""
    first, second = _list_parts(piece, grid), _list_parts(hand, grid)
    return max(first | second) < PALM and not first & second and grid.get_side(piece) == grid.get_side(hand)


def _is_fragment(piece: np.ndarray, hand: np.ndarray, grid: _Grid) -> bool:
    if not grid.anatomy.has_fingers:
        return len(piece) < _FRAGMENT_AREA * len(hand)
    if len(piece) < 0.1 * len(hand):
        return True
    # A second hand repeats some of the first one's parts. With the other side's classes, two are enough.
    repeated = _list_parts(piece, grid) & _list_parts(hand, grid)
    return len(repeated) < (3 if grid.get_side(piece) == grid.get_side(hand) else 2)


def _list_parts(cells: np.ndarray, grid: _Grid) -> set[int]:
    """The parts, the palm among them, that make up more than 3% of these cells."""
    return set(np.flatnonzero(np.bincount(grid.parts[cells]) >= 0.03 * len(cells)).tolist())
