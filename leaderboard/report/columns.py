"""What a report says: its cells and its caption, before any format is chosen."""

from collections.abc import Callable, Sequence
from typing import Any

from hand_bench.errors import make_unknown_name_error
from hand_bench.evaluation import summary
from hand_bench.evaluation.bootstrap import Estimate
from hand_bench.evaluation.result import Result
from hand_bench.runtime.terminal import format_percent
from leaderboard.report.comparison import ReportRow

# Each column's header, in which a line break marks where a format may break it, and its cell.
COLUMNS: dict[str, tuple[str, Callable[[ReportRow], str]]] = {
    "miou": ("{}\n[95% interval]", lambda row: summary.format_estimate(row.score)),
    "difference": ("Difference\n[95% interval]", lambda row: summary.format_estimate(row.difference, "+")),
    "present_miou": ("{},\npresent classes", lambda row: format_percent(row.result.present_miou)),
    "hand_miou": ("Hand\n{}", lambda row: format_percent(row.result.hand_miou)),
    "mean_accuracy": ("Mean\naccuracy", lambda row: format_percent(row.result.mean_accuracy)),
    "pixel_accuracy": ("Pixel\naccuracy", lambda row: format_percent(row.result.pixel_accuracy)),
    "boundary_iou": ("Boundary\nIoU", lambda row: format_percent(row.result.boundary_iou)),
    "params": ("Params\n(M)", lambda row: _format_cost(row, row.result.params, unit=1e6)),
    "gflops": ("GFLOPs\n480x640", lambda row: _format_cost(row, row.result.gflops)),
    "scored_gflops": ("GFLOPs\nspent", lambda row: _format_cost(row, row.result.scored_gflops)),
}
_SCORES = ("present_miou", "hand_miou", "mean_accuracy", "pixel_accuracy", "boundary_iou")


def parse_columns(text: str) -> list[str]:
    """The keys of `COLUMNS` in the value of `--columns`."""
    names = text.lower().replace("-", "_").replace("point_score", "miou").replace(",", " ").split()
    for name in names:
        if name not in COLUMNS:
            raise make_unknown_name_error("column", name, COLUMNS)
    return names


def make_cells(rows: Sequence[ReportRow], columns: Sequence[str], per_class: bool) -> list[dict[str, str]]:
    """The table for people to read, by header. Its first column has the names, and all others numbers."""
    has_absent = any(summary.has_absent_classes(row.result) for row in rows)
    optional = ["difference"] * (len(rows) > 1) + ["present_miou"] * has_absent
    selected = [COLUMNS[name] for name in columns or ["miou", *optional, "params", "gflops", "scored_gflops"]]
    metric = "Point score" if rows[0].result.at_points else "mIoU"
    corruptions = dict.fromkeys(name for row in rows for name in row.drops)
    class_ids = {
        index: format_one_line(score.name)
        for index, score in enumerate(rows[0].result.per_class)
        if per_class and any(row.result.per_class[index].iou is not None for row in rows)
    }
    return [
        {"Model": format_row_name(row)}
        | {header.format(metric): format_cell(row) for header, format_cell in selected}
        | {
            f"Drop\n{format_one_line(name)}": summary.format_estimate(row.drops.get(name))
            for name in corruptions
        }
        | {
            f"IoU\n{name}": format_percent(row.result.per_class[index].iou)
            for index, name in class_ids.items()
        }
        for row in rows
    ]


def make_caption(rows: Sequence[ReportRow], columns: Sequence[str]) -> str:
    results = [row.result for row in rows]
    sentences = (
        f"{format_one_line(summary.describe_split(results[0]))}.",
        results[0].at_points and summary.POINTS_NOTE,
        summary.describe_resampling(results),
        len(rows) > 1
        and "difference" in (columns or COLUMNS)
        and "The difference from the first row is paired.",
        any(row.drops for row in rows) and "A drop is the paired loss of score under a corruption.",
        any(result.self_reported_cost for result in results) and "A cost marked * is self-reported.",
        "boundary_iou" in columns
        and any(result.boundary_counts is None for result in results)
        and "Boundary IoU needs full masks, and a result from `evaluate` or `score --boundary`.",
    )
    return " ".join(str(sentence) for sentence in sentences if sentence)


def make_record(result: Result, score: Estimate) -> dict[str, Any]:
    """The CSV fields that a report and the leaderboard share. Scores are fractions."""
    return {
        **_flatten_estimate("point_score" if result.at_points else "miou", score),
        **{key: getattr(result, key) for key in _SCORES if not (result.at_points and "miou" in key)},
        **{key: getattr(result, key) for key in ("params", "dataset", "schema", "samples", "partial")},
    }


def make_records(rows: Sequence[ReportRow], columns: Sequence[str], per_class: bool) -> list[dict[str, Any]]:
    """The table for programs to read, with one value in each cell."""
    omitted = tuple(name for name in COLUMNS if columns and name not in columns)
    keys = ("gflops", "scored_gflops", "split", "corruption", "self_reported_cost", "leaked_samples")
    records = []
    for row in rows:
        record = {"name": row.name} | make_record(row.result, row.score)
        record |= _flatten_estimate("difference", row.difference)
        record |= {
            key: getattr(row.result, key) for key in (*keys, "scored_training_frames", "model_labelled_truth")
        }
        record |= {f"iou_{score.name}": score.iou for score in row.result.per_class if per_class}
        for name, drop in row.drops.items():
            record |= _flatten_estimate(f"drop_{name}", drop)
        records.append({key: value for key, value in record.items() if not key.startswith(omitted)})
    return records


def format_row_name(row: ReportRow) -> str:
    return format_one_line(row.name) + " (includes training frames)" * row.result.scored_training_frames


def format_one_line(text: str) -> str:
    """Text without line breaks or terminal control codes. Several scripts need the two joiners."""
    letters = " ".join(text.split())
    return "".join(each if each.isprintable() or each in "\u200c\u200d" else "?" for each in letters)


def _flatten_estimate(key: str, estimate: Estimate | None) -> dict[str, Any]:
    return dict(zip((key, f"{key}_low", f"{key}_high"), estimate or [None] * 3, strict=True))


def _format_cost(row: ReportRow, value: float | None, unit: float = 1) -> str:
    if value is None:
        return "-"
    return format(value / unit, ".2f" if value / unit >= 0.1 else ".2g") + "*" * row.result.self_reported_cost
