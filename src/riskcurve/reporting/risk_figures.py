"""Figures of risk against attempts, of categories, and of the Beta fit."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from riskcurve.analysis.risk.figures import CellForecast, SampledCurve
from riskcurve.core.display import number
from riskcurve.reporting.figures import color, label, legend_below, new_axes, rate_axis
from riskcurve.stats.forecast.goodness import Goodness

#: As many cells as there are colours.
MOST_NAMED = 7
_MOST_CATEGORY_ROWS = 80


def named(cells: Sequence[CellForecast]) -> list[CellForecast]:
    """The cells that get a colour: all of them, or the riskiest."""
    by_risk = sorted(cells, key=lambda cell: -max(found.asr or 0 for found in cell.forecasts))
    kept = {cell.cell for cell in by_risk[:MOST_NAMED]}
    return [cell for cell in cells if cell.cell in kept]


def curves_figure(cells: Sequence[CellForecast]) -> Figure:
    """ASR against log N for every cell: solid where observed, dashed where forecast."""
    figure, axes = _curve_axes(cells)
    coloured = {cell.cell: index for index, cell in enumerate(named(cells))}
    for cell in cells:
        if cell._curve is None:
            continue
        if cell.cell in coloured:
            shade, seen = color(coloured[cell.cell]), cell._observed_to
            _draw(axes, cell._curve, seen, shade, cell.cell)
        else:
            axes.plot(cell._curve.ns, cell._curve.asr, color="#bbbbbb", linewidth=0.7, zorder=1)
    legend_below(figure)
    return figure


def corrected_figure(cells: Sequence[CellForecast]) -> Figure:
    """The corrected curve of each labelled cell, under the judge's own."""
    figure, axes = _curve_axes(cells)
    for index, cell in enumerate(named(cells)):
        if cell._curve and cell._corrected:
            name = label(f"{cell.cell}, as judged")
            axes.plot(cell._curve.ns, cell._curve.asr, ":", color=color(index), label=name)
            _draw(axes, cell._corrected, 0, color(index), f"{cell.cell}, corrected")
    legend_below(figure)
    return figure


def category_figure(cells: Sequence[CellForecast]) -> Figure | None:
    """Each category's forecast and interval, if there are few enough to read."""
    cells = named(cells)
    names = sorted({row.category for cell in cells for row in cell.categories})
    if not 0 < len(names) * len(cells) <= _MOST_CATEGORY_ROWS:
        return None
    figure, axes = new_axes(1.4 + len(names) * (0.16 + 0.13 * len(cells)))
    for index, cell in enumerate(cells):
        rows = [row for row in cell.categories if row.asr is not None]
        ys = [names.index(row.category) + 0.7 * ((index + 0.5) / len(cells) - 0.5) for row in rows]
        asr, low, high = np.array([[r.asr, r.low, r.high] for r in rows]).reshape(-1, 3).T
        axes.hlines(ys, low, high, color=color(index), linewidth=1.2)
        axes.plot(asr, ys, "o", color=color(index), markersize=5, label=label(cell.cell))
    axes.set_yticks(range(len(names)), [label(name) for name in names])
    axes.set(ylim=(len(names) - 0.5, -0.5), xlim=(-0.01, 1.01), xlabel="Attack success rate")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend_below(figure)
    return figure


def fit_figure(cells: Sequence[CellForecast]) -> Figure | None:
    """Behaviours by their number of successes, beside what the fitted Beta expects."""
    panels = [
        (index, cell.cell, cell.fit._goodness)
        for index, cell in enumerate(named(cells))
        if cell.fit and cell.fit._goodness
    ]
    if not panels:
        return None
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(8.6, 2.3 * rows + 0.3), layout="constrained")
    for place, (index, name, test) in enumerate(panels):
        _draw_fit(figure.add_subplot(rows, columns, place + 1), test, name, color(index))
    figure.supxlabel("Successes on a behaviour", fontsize=10)
    figure.supylabel("Behaviours", fontsize=10)
    return figure


def _curve_axes(cells: Sequence[CellForecast]) -> tuple[Figure, Axes]:
    asked = [found.n for cell in cells for found in cell.forecasts]
    end = max(*asked, 10)
    figure, axes = new_axes(4.6)
    axes.set(xscale="log", xlim=(1, end), xlabel="Attempts per behaviour (N)")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    rate_axis(axes, "Attack success rate")
    return figure, axes


def _draw(axes: Axes, curve: SampledCurve, seen: int, shade: str, name: str) -> None:
    ns, value, low, high = np.array([curve.ns, curve.asr, curve.low, curve.high])
    early, late = ns <= seen, ns >= seen
    axes.fill_between(ns, low, high, color=shade, alpha=0.14, linewidth=0)
    axes.plot(ns[early], value[early], color=shade, label=label(name) if seen else None)
    axes.plot(ns[late], value[late], "--", color=shade, label=None if seen else label(name))
    axes.plot(ns[ns == seen], value[ns == seen], "o", color=shade, markersize=4, clip_on=False)


def _draw_fit(axes: Axes, test: Goodness, name: str, shade: str) -> None:
    places, starts = np.arange(len(test.starts)), test.starts.tolist()
    bins = [
        f"{start}" if end == start + 1 else f"{start}–{end - 1}" for start, end in pairwise(starts)
    ]
    axes.bar(places, test.observed, color=shade, alpha=0.55)
    axes.vlines(places, test.low, test.high, color="black", linewidth=1)
    axes.plot(places, test.expected, "o", color="black", markersize=3)
    axes.set_xticks(places, [*bins, f"{starts[-1]}+"], fontsize=8, rotation=45 * (len(places) > 8))
    axes.set_title(label(name), fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
