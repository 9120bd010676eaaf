"""The sentences and number formats that the Markdown table and the site share."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from hand_bench.evaluation.bootstrap import Estimate
from hand_bench.evaluation.result import Result
from hand_bench.runtime.terminal import format_percent
from leaderboard.ranking.boards import Board, Row
from leaderboard.submissions.entry import RECIPE_VERSION

NOT_STATED = "not stated"
GLOSSARY = {
    "Scores": (
        "mIoU is the mean intersection over union of all classes, in percent. Hand mIoU leaves out "
        "background and person. A point score is the same mean, taken at the labelled points only."
    ),
    "Intervals and ties": (
        "The 95% interval is a bootstrap over groups of test frames, so it does not cover a second training "
        "run. A row is tied with the ranks that a paired bootstrap cannot tell from it."
    ),
    "Passes and GFLOPs": (
        "With two passes (refined), a model reads the whole frame and then a crop of each hand, as predict "
        "does by default. GFLOPs are the billions of multiply-adds that one scored prediction cost."
    ),
    "Names": (
        "A name that ends in .synth is a set of weights that ships with hand-bench and learnt hands from "
        "rendered people; dabnet.ipn-finger is the FingerSeg author's checkpoint. Finger datasets label "
        "whole fingers, and parsing datasets three segments of each."
    ),
    "Reproduced or self-reported": (
        "Reproduced means that the maintainers ran these weights, not that a paper's figure was matched. A "
        "self-reported row had its counts checked, but the test labels are public, so that is no proof."
    ),
}
DROPS_NOTE = (
    "Points of score lost on corrupted copies of the same frames, with the paired 95% interval. Lower is "
    "better. Corrupted scores are never ranked."
)
# FingerSeg's authors trained each model on RHD for 60,000 steps of 32 images.
_PAPER_SAMPLES = 60_000 * 32


def get_frame_kind(board: Board) -> str:
    if board.benchmark is None:
        return "own data"
    return "photographs" if board.benchmark.photographs else "rendered"


def describe_dataset(board: Board) -> str:
    if board.benchmark is None:
        return "This is not one of the benchmark's datasets, so its board stays local."
    return f"{board.benchmark.title}. {board.benchmark.description}"


def generate_notes(board: Board) -> Iterator[str]:
    """Yield the caveats that apply to every score on `board`."""
    result, benchmark = board.result, board.benchmark
    if benchmark and not benchmark.photographs:
        yield "These frames are rendered. A score here does not tell how a model does on photographs."
    if result.at_points:
        labelled = [score for score in result.per_class if score.pixels]
        yield (
            f"These are scores at {sum(score.pixels for score in labelled):,} labelled points, in "
            f"{len(labelled)} of the {len(result.per_class)} classes. All other pixels are ignored, so the "
            "scores cannot be compared with mIoU on full masks."
        )
    if result.partial:
        total = f" of the {size:,}" if benchmark and (size := benchmark.splits["test"]) else ""
        yield f"Every row was tested on only {result.samples:,}{total} frames: {format_id_range(result)}."
    if board.budget:
        yield (
            f"Every model here was trained once, from scratch, on {board.budget:,} samples: "
            f"{board.budget / _PAPER_SAMPLES:.1%} of the {_PAPER_SAMPLES:,} that the FingerSeg paper used on "
            "RHD. A short run shows which model learns fastest, not which ends best. The weights do not ship."
        )
    if board.budget and board.rows[0].entry.recipe_version < RECIPE_VERSION:
        yield (
            "These rows used an earlier recipe, whose optimiser held FC-HarDNet and FASSD-Net back. Runs of "
            "the present recipe rank on a board of their own."
        )
    if board.has_other_copies:
        yield "Entries were scored on copies of this split that differ, so each copy has a board."


def format_id_range(result: Result) -> str:
    return f"{result.per_image.ids[0]} to {result.per_image.ids[-1]}"


def format_metric(result: Result) -> str:
    """Return the score's name as a heading."""
    return result.metric.capitalize() if result.at_points else result.metric


def format_passes(row: Row) -> str:
    return "two passes" if row.entry.result.refine else "one pass"


def format_amount(value: float | None, unit: float = 1) -> str:
    if value is None:
        return "-"
    return f"{value / unit:,.0f}" if value / unit >= 100 else f"{value / unit:.3g}"


def format_interval(estimate: Estimate) -> str:
    return f"{format_percent(estimate.low)}\u2013{format_percent(estimate.high)}"


def format_drop(drop: Estimate) -> tuple[str, str]:
    """Return the drop and its interval, in points."""
    return f"{100 * drop.miou:z.1f}", f"{100 * drop.low:z.1f} to {100 * drop.high:z.1f}"


def format_ranks(rows: Sequence[Row]) -> str:
    """Return the ranks 1, 3, 4, 5 as `1, 3-5`."""
    ranks = enumerate(sorted({row.rank for row in rows}))
    runs = ([rank for _, rank in run] for _, run in groupby(ranks, lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}\u2013{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs) or "-"
