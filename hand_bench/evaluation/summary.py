"""One result for people to read: in a terminal, in a notebook or on one line."""

import html
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hand_bench.evaluation import bootstrap
from hand_bench.evaluation.breakdown import ATTRIBUTES, MIN_GROUP_FRAMES, breakdown
from hand_bench.runtime.terminal import build_table, format_percent, stdout

if TYPE_CHECKING:
    from hand_bench.evaluation.result import Result

POINTS_NOTE = "Scores at points cannot be compared with mIoU on full masks."
PRESENT_LABEL = "mIoU, present classes"

Table = tuple[list[str], list[list[str]]]
"""Headers and rows. The first column is text, and the others are numbers."""


def describe_split(result: "Result") -> str:
    """Such as "rhd-finger test: 104 samples, partial"."""
    notes = (
        f"{result.samples:,} samples",
        result.partial and "partial",
        result.at_points and f"scored at {sum(row.pixels for row in result.per_class):,} labelled points",
        result.model_labelled_truth and "model-labelled ground truth",
        result.leaked_samples
        and f"{result.leaked_samples:,} share a scene with training frames or another split",
        result.corruption and f"corruption {result.corruption} v{result.corruption_version}",
    )
    return f"{result.dataset} {result.split}: {', '.join(str(note) for note in notes if note)}"


def describe_resampling(results: list["Result"]) -> str:
    count = len(set(bootstrap.get_groups(results)))
    if count == 1:
        return "All frames are one group, so intervals resample blocks of it and cover no other scene."
    return f"Intervals come from {bootstrap.RESAMPLES:,} resamples of {count:,} frame groups."


def format_estimate(estimate: bootstrap.Estimate | None, sign: str = "") -> str:
    """Such as "75.02 [73.10, 76.84]"."""
    if estimate is None:
        return "-"
    return "{} [{}, {}]".format(*(f"{100 * value:{sign}z.2f}" for value in estimate))


def has_absent_classes(result: "Result") -> bool:
    """Whether classes that are predicted, but are not in the ground truth, lower the mIoU."""
    return abs(result.present_miou - result.miou) > 1e-9


def format_one_line(result: "Result") -> str:
    present = f", {format_percent(result.present_miou)} over present classes" * has_absent_classes(result)
    return f"{_describe_setting(result)}; {result.metric} {_format_score(result)}{present}"


def print_result(result: "Result") -> None:
    stdout.print(_describe_setting(result), soft_wrap=True)
    for headers, rows in _make_tables(result):
        stdout.print()
        stdout.print(build_table(headers, rows, numbers=range(1, len(headers))))
    stdout.print("".join(f"\n{name:<23}{value}" for name, value in _list_totals(result)), soft_wrap=True)
    stdout.print(f"\n{_format_notes(result)}", soft_wrap=True)


def format_html(result: "Result") -> str:
    def format_row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    totals = ["measure", "value"], [list(row) for row in _list_totals(result)]
    tables = "".join(
        f"<table><thead>{format_row(headers, 'th')}</thead>"
        f"<tbody>{''.join(format_row(row, 'td') for row in rows)}</tbody></table>"
        for headers, rows in (totals, *_make_tables(result))
    )
    return f"<p><b>{html.escape(_describe_setting(result))}</b></p>{tables}<p>{_format_notes(result)}</p>"


def _describe_setting(result: "Result") -> str:
    notes = (
        f"{result.model} on " * bool(result.model) + describe_split(result),
        f"schema {result.schema}",
        result.size and "at {}x{}".format(*result.size),
        "refined" if result.refine else result.weights_sha256 and "single pass",
        result.precision,
        result.scored_training_frames and "includes training frames",
    )
    return ", ".join(str(note) for note in notes if note)


def _format_score(result: "Result") -> str:
    weights = bootstrap.draw_weights(bootstrap.get_groups([result]))
    return format_estimate(bootstrap.estimate_miou(result.scored_counts, weights))


def _format_notes(result: "Result") -> str:
    notes = f"Brackets hold 95% intervals. {describe_resampling([result])}"
    return notes + f"\n{POINTS_NOTE}" * result.at_points


def _make_tables(result: "Result") -> Iterator[Table]:
    rows = [
        [row.name, format_percent(row.iou), format_percent(row.accuracy), f"{row.pixels:,}"]
        for row in result.per_class
        if row.pixels or not result.at_points  # most classes have no labelled points
    ]
    yield ["class", "IoU", "accuracy", "points" if result.at_points else "pixels"], rows
    if rows := [
        [
            f"{ATTRIBUTES.get(group.attribute, group.attribute).lower()}: {group.name}",
            f"{group.frames:,}",
            format_estimate(group.score) if group.score else f"under {MIN_GROUP_FRAMES} frames",
        ]
        for group in breakdown(result)
    ]:
        yield ["breakdown", "frames", result.metric], rows
    if result.corrupted:
        drops = zip(result.corrupted, bootstrap.estimate_drops(result).items(), strict=True)
        rows = [[name, format_percent(each.miou), format_estimate(drop)] for each, (name, drop) in drops]
        yield ["corruption", result.metric, "paired drop"], rows


def _list_totals(result: "Result") -> Iterator[tuple[str, str]]:
    yield result.metric, _format_score(result)
    if has_absent_classes(result):
        yield PRESENT_LABEL, f"{format_percent(result.present_miou)} (the classes in the ground truth)"
    yield f"hand {result.metric}", format_percent(result.hand_miou)
    if result.boundary_iou is not None:
        yield "hand Boundary IoU", format_percent(result.boundary_iou)
    yield "mean accuracy", format_percent(result.mean_accuracy)
    yield "point accuracy" if result.at_points else "pixel accuracy", format_percent(result.pixel_accuracy)
    source = " (self-reported)" * result.self_reported_cost
    if result.params is not None:
        yield "parameters", f"{result.params / 1e6:.3f} M{source}"
    if result.gflops is not None:
        yield "GFLOPs", f"{result.gflops:.2f} at 480x640{source}"
    elif result.no_cost_reason:
        yield "GFLOPs", f"not counted. {result.no_cost_reason}"
    if result.scored_gflops is not None:
        yield "GFLOPs spent", f"{result.scored_gflops:.2f} an image"
