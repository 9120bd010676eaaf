from hand_bench.evaluation.bootstrap import Estimate
from leaderboard.ranking.cost_chart import Measurement, Series, draw_cost_chart, find_pareto_front


def test_pareto_front_keeps_non_dominated_points():
    assert find_pareto_front([(5, 0.7), (1, 0.5), (2, 0.4), (5, 0.6), (9, 0.7), (1, 0.5)]) == [1, 5, 0]


def test_chart_has_a_legend_entry_per_series_and_a_front_over_all_settings():
    def measure(gflops, score):
        return Measurement(gflops, Estimate(score, score - 0.125, score + 0.125))

    series = [Series("a", 1, [measure(8, 0.75), measure(2, 0.5)]), Series("_b", 2, [measure(4, 0.25)])]
    [axes] = draw_cost_chart(series, (6, 4)).axes
    assert axes.get_legend_handles_labels()[1] == ["1. a", "2. _b"]
    [front] = [line for line in axes.lines if line.get_gid() == "front"]
    assert front.get_xydata()[:-1].tolist() == [[2, 50], [8, 75]]
    assert axes.collections[1].get_segments()[0].tolist() == [[4, 12.5], [4, 37.5]]
