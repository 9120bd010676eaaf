"""The chart of score against cost, for the site and for `hand-bench report`."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from hand_bench.evaluation.bootstrap import Estimate

CHART_STYLE: dict = {
    "font.size": 9,
    "text.parse_math": False,  # a name may contain dollar signs
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "hand-bench",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
"""The matplotlib settings under which to draw and save the chart."""
COLORS = ("#2563eb", "#d9480f", "#0b8a5c", "#a333c8", "#9a6b00", "#0e7f9e", "#d6336c", "#5f6b7c")


class Measurement(NamedTuple):
    gflops: float
    score: Estimate


class Series(NamedTuple):
    """One model. `number` is drawn in the marker of its first measurement; later ones get small markers."""

    name: str
    number: int
    measurements: Sequence[Measurement]


def find_pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """Return the indices of the non-dominated (cost, score) pairs, by increasing cost."""
    front: list[int] = []
    for index in sorted(range(len(points)), key=lambda index: (points[index][0], -points[index][1])):
        if not front or points[index][1] > points[front[-1]][1] or points[index] == points[front[-1]]:
            front.append(index)
    return front


def draw_cost_chart(series: Sequence[Series], size_inches: tuple[float, float]) -> Figure:
    """Draw scores in percent against a logarithmic cost axis, with intervals and the Pareto front.

    The artists of `series[i]` have the gid `series-i`, and its marker is labelled for `figure.legend()`.
    """
    figure = Figure(figsize=size_inches, layout="constrained")
    axes = figure.add_subplot(xscale="log", axisbelow=True)
    for index, ((name, number, measurements), color) in enumerate(zip(series, cycle(COLORS))):
        style: dict = {"color": color, "gid": f"series-{index}"}
        costs = [each.gflops for each in measurements]
        scores, lows, highs = ([100 * each.score[field] for each in measurements] for field in range(3))
        axes.vlines(costs, lows, highs, linewidth=1, alpha=0.5, **style)
        axes.plot(costs, scores, "o:", markersize=4, linewidth=1, **style)
        zorder = 4 - index / len(series)  # earlier series cover later ones
        axes.plot(costs[0], scores[0], "o", markersize=12, zorder=zorder, label=f"{number}. {name}", **style)
        text_style: dict = style | {"color": "white", "size": 7.5, "weight": "bold", "zorder": zorder}
        axes.text(costs[0], scores[0], str(number), ha="center", va="center_baseline", **text_style)
    points = [(each.gflops, 100 * each.score.miou) for one in series for each in one.measurements]
    costs, scores = map(list, zip(*(points[index] for index in find_pareto_front(points)), strict=True))
    left, right = costs[0] / 1.6, max(points)[0] * 1.6
    axes.step([*costs, right], [*scores, scores[-1]], where="post", color="#888888", lw=0.8, gid="front")
    axes.set_xlim(left, right)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if right / left < 4 ** size_inches[0] else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.grid(color="#888888", alpha=0.2)
    return figure
