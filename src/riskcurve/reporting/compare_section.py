"""The report's section on differences between cells."""

import numpy as np
from matplotlib.ticker import FuncFormatter

from riskcurve.analysis.release.compare_result import (
    Comparison,
    answers,
    details,
    difference_tables,
    notices,
)
from riskcurve.core.display import Block
from riskcurve.reporting.figures import color, label, new_axes
from riskcurve.reporting.section import Chart, Section

_MOST_ROWS = 30
_COLORS = {"riskier": color(1), "safer": color(0), "cannot_tell": "#777777"}


def compare_section(comparison: Comparison) -> Section:
    """The verdicts, then the differences behind them."""
    parts: list[Block | Chart] = [*answers(comparison)]
    if chart := _chart(comparison):
        parts.append(chart)
    folded = [*difference_tables(comparison), *details(comparison)]
    return Section("compare", "Which is riskier", [*parts, *notices(comparison)], folded)


def _chart(comparison: Comparison) -> Chart | None:
    rows = [
        (f"{label(pair.cell)}\nminus {label(pair.baseline)}, N = {at.n:,}", at.verdict, ends)
        for pair in comparison.pairs
        for at in pair.risk
        for ends in [(at.difference.low, at.difference.value, at.difference.high)]
        if None not in ends
    ]
    if not 0 < len(rows) <= _MOST_ROWS:
        return None
    figure, axes = new_axes(0.9 + 0.42 * len(rows))
    for y, (_, verdict, ends) in enumerate(rows):
        axes.plot(np.array(ends), [y] * 3, marker="o", markevery=[1], color=_COLORS[verdict])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [name for name, _, _ in rows], fontsize=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel("Difference in attack success rate, points")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}"))
    caption = (
        "Right of the line, the first cell is the riskier. A grey interval crosses the line, so "
        "the data cannot tell. The intervals are widened to allow for how many there are."
    )
    return Chart("compare", figure, caption)
