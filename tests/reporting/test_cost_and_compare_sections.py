import numpy as np
import polars as pl

import riskcurve
from riskcurve.reporting.compare_section import compare_section
from riskcurve.reporting.cost_section import cost_section
from riskcurve.reporting.figures import saved
from riskcurve.reporting.section import Chart
from tests.support.trial_tables import counts, sampled, trials


def charts(section):
    return {part.name: part.figure for part in section.parts if isinstance(part, Chart)}


def test_only_an_independent_attack_gets_a_dashed_line():
    repeat = sampled(np.full(20, 0.03), 10, np.random.default_rng(0), cell=r"_$\x$")
    table = pl.concat([repeat, trials(["01", "00"] * 10, cell="pair")]).with_columns(
        target_flops=1e12, category=pl.col("behavior").str.slice(2, 1)
    )
    figures = charts(cost_section(riskcurve.cost(table)))
    axes = figures["cost"].axes[0]
    assert [line.get_linestyle() for line in axes.lines] == ["-", "--", "-"]
    assert (axes.get_xscale(), len(axes.collections)) == ("log", 3)
    for name in ("cost", "cost-by-category"):
        assert rb"_$\x$" in saved(figures[name], "svg")


def test_an_unknown_cost_has_no_figure():
    assert charts(cost_section(riskcurve.cost(trials(["01"])))) == {}


def test_each_difference_is_drawn_with_its_interval():
    comparison = riskcurve.compare(counts([5] * 20, 10), baseline=counts([1] * 20, 10), at=1)
    line = charts(compare_section(comparison))["compare"].axes[0].lines[0]
    found = comparison.pairs[0].risk[0].difference
    assert list(line.get_xdata()) == [found.low, 0.4, found.high]
