"""The report's section on cost: risk against log cost, the metrics, and the categories."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from riskcurve.analysis.cost.result import (
    UNIT_NAMES,
    CellCost,
    Costs,
    CurvePoint,
    answers,
    category_tables,
    share,
    summary_tables,
)
from riskcurve.core.display import Block, number
from riskcurve.reporting.figures import color, label, legend_below, new_axes, rate_axis
from riskcurve.reporting.section import Chart, Section

_MOST_MARKERS = 20
_MOST_CATEGORY_ROWS = 80


def cost_section(costs: Costs) -> Section:
    """The answers, then the figure and tables behind them."""
    parts: list[Block | Chart] = [*answers(costs)]
    if figure := cost_figure(costs):
        caption = (
            "Each trial stops at its first success. Solid lines are measured, dashed lines are "
            f"forecast, and bands are {share(costs.level)} intervals. A curve further left is a "
            "cheaper attack."
        )
        parts.append(Chart("cost", figure, caption))
    parts += summary_tables(costs)
    if chart := _category_chart(costs):
        parts.append(chart)
    parts += [notice for cell in costs.cells for notice in cell.warnings]
    return Section("cost", "What it costs", parts, category_tables(costs))


def cost_figure(costs: Costs) -> Figure | None:
    """Risk against log cost for every cell whose cost is known."""
    figure, axes = new_axes(4.6)
    for index, cell in enumerate(costs.cells):
        corrected = any(at.kind == "corrected" for at in cell.cost_at)
        marker = "o" if len(cell.curve) <= _MOST_MARKERS else ""
        _draw(axes, cell.curve, index, cell.cell, marker=marker, markersize=3.5)
        if corrected or not cell.curve:
            name = f"{cell.cell}, corrected" if corrected else cell.cell
            _draw(axes, cell.extension, index, name, linestyle="--")
        elif cell.extension:
            _draw(axes, (cell.curve[-1], *cell.extension), index, None, linestyle="--")
    if not axes.lines:
        return None
    _cost_axis(axes, costs)
    rate_axis(axes, "Share of behaviours broken")
    legend_below(figure)
    return figure


def _draw(
    axes: Axes, points: Sequence[CurvePoint], index: int, name: str | None, **style: object
) -> None:
    rows = [(point.cost, point.risk, point.low, point.high) for point in points if point.cost]
    if rows:
        cost, risk, low, high = np.array(rows).T
        (line,) = axes.plot(cost, risk, color=color(index), label=name and label(name))
        line.set(**style)
        axes.fill_between(cost, low, high, color=color(index), alpha=0.13, linewidth=0)


def _cost_axis(axes: Axes, costs: Costs) -> None:
    left_out = "".join(f", without the {role}" for role in costs.without)
    axes.set_xscale("log")
    axes.set_xlabel(f"Mean {UNIT_NAMES.get(costs.unit, costs.unit)} per behaviour{left_out}")
    ticks = FuncFormatter(lambda value, _: number(value))
    low, high = axes.get_xlim()
    axes.xaxis.set_major_formatter(ticks)
    axes.xaxis.set_minor_formatter(ticks if high < 12 * low else NullFormatter())


def _category_chart(costs: Costs) -> Chart | None:
    cells = [(index, cell) for index, cell in enumerate(costs.cells) if cell.categories]
    names = sorted({part.category for _, cell in cells for part in cell.categories})
    if not 0 < len(names) * len(cells) <= _MOST_CATEGORY_ROWS:
        return None
    taus = [at.tau for at in costs.cells[0].cost_at]
    which = min(range(len(taus)), key=lambda i: abs(taus[i] - 0.5))
    figure, axes = new_axes(1.5 + len(names) * (0.2 + 0.14 * len(cells)))
    for place, (index, cell) in enumerate(cells):
        offset = 0.7 * ((place + 0.5) / len(cells) - 0.5)
        _draw_categories(axes, cell, which, {n: y + offset for y, n in enumerate(names)}, index)
    _cost_axis(axes, costs)
    axes.set_yticks(range(len(names)), [label(name) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    legend_below(figure)
    caption = (
        f"The cost of breaking {share(taus[which])} of each category. A filled dot is measured, an "
        "open one forecast, and an arrow marks a cost with no upper limit."
    )
    return Chart("cost-by-category", figure, caption)


def _draw_categories(
    axes: Axes, cell: CellCost, which: int, rows: dict[str, float], index: int
) -> None:
    shade = color(index)
    axes.plot([], [], "o", color=shade, label=label(cell.cell))
    for part in cell.categories:
        at, y = part.cost_at[which], rows[part.category]
        if not at.low:
            continue
        end = at.high or 2 * (at.value or at.low)
        axes.plot([at.low, end], [y, y], color=shade, linewidth=1.2)
        if at.high is None:
            axes.plot(end, y, ">", color=shade, markersize=5)
        if at.value:
            fill = shade if at.kind == "observed" else "white"
            axes.plot(at.value, y, "o", color=shade, markerfacecolor=fill, markersize=5)
