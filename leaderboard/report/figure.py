"""A report's chart of score against cost, as PDF, SVG or PNG."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib

from hand_bench.errors import HandBenchError, format_truncated_list
from hand_bench.evaluation.summary import describe_split
from hand_bench.io.files import write_atomically
from hand_bench.runtime.terminal import stderr
from leaderboard.ranking.cost_chart import CHART_STYLE, Measurement, Series, draw_cost_chart
from leaderboard.report.columns import format_one_line, format_row_name
from leaderboard.report.comparison import ReportRow


def save_figure(rows: Sequence[ReportRow], path: Path) -> None:
    """Plot the GFLOPs spent, or all costs at 480x640 if some row has only that."""
    use_spent = all(row.result.scored_gflops or not row.result.gflops for row in rows)
    series, omitted = [], []
    for number, row in enumerate(rows, 1):
        if cost := row.result.scored_gflops if use_spent else row.result.gflops:
            series.append(Series(format_row_name(row), number, [Measurement(cost, row.score)]))
        else:
            omitted.append(format_row_name(row))
    if not series:
        raise HandBenchError(
            "No result has a cost to plot. Use `hand-bench evaluate`, or pass --gflops to `hand-bench score`."
        )
    if omitted:
        stderr.print(f"The figure omits results that have no cost: {format_truncated_list(omitted)}.")
    with matplotlib.rc_context(CHART_STYLE), write_atomically(path) as temporary:
        figure = draw_cost_chart(series, (6.5, 3.6 + 0.11 * len(series)))
        figure.axes[0].set(
            xlabel="GFLOPs spent on an image" if use_spent else "GFLOPs of one pass at 480x640",
            ylabel=f"{rows[0].result.metric} (%), with its 95% interval",
        )
        figure.axes[0].set_title(format_one_line(describe_split(rows[0].result)), loc="left", size="medium")
        figure.legend(loc="outside lower center", ncols=2, frameon=False, markerscale=0.7)
        figure.savefig(temporary, dpi=300, bbox_inches="tight")
