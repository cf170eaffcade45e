"""The report's sections on risk at N attempts."""

import platform
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from riskcurve.analysis.risk import text as forecast_text
from riskcurve.analysis.risk.figures import CellForecast, Forecast
from riskcurve.analysis.risk.result import Forecasts
from riskcurve.core.display import Block, Table, Text, interval, number, percent
from riskcurve.reporting import risk_figures
from riskcurve.reporting.section import Chart, Section

_METHODS = {
    "robust": (
        "Each behaviour has its own chance of success per attempt. The robust method blends "
        "several families for how those chances are spread (logit-normal, Beta and one between "
        "them, with and without unbreakable behaviours), and conditions each behaviour on its own "
        "counts. The interval covers both sampling error and the disagreement between families."
    ),
    "anchored": "Anchored, from Feng et al. (arXiv 2601.22636): 1 − (1 − ASR@n)(n/N)^α.",
    "plugin": "Plugin, from Feng et al. (arXiv 2601.22636): 1 − Γ(α + β) / Γ(β) · N^−α.",
    "fit": "A line through log(−log ASR) against log N. It has no interval.",
    "naive": "The mean of 1 − (1 − k/n)^N. It has no interval.",
    "spike": "A Beta with an unbreakable share π: (1 − π)(1 − S(N)). It has no interval.",
}


def answer(result: Forecasts) -> Section:
    """The sentence, the figure, the table and the warnings."""
    cells = result.cells
    caption = (
        "The share of behaviours that fall at least once within N attempts, by the judge's "
        f"verdicts. Solid is observed, dashed is forecast, and bands are {result.level * 100:g}% "
        "intervals."
    )
    if len(cells) > risk_figures.MOST_NAMED:
        caption += (
            f" The {risk_figures.MOST_NAMED} riskiest cells are named, and the rest are grey."
        )
    parts: list[Block | Chart] = [
        forecast_text.headline(result),
        Chart("risk", risk_figures.curves_figure(cells), caption),
        *forecast_text.answer_tables(result),
        *(notice for cell in cells for notice in cell.warnings),
    ]
    return Section("answer", "The answer", parts)


def breakdown(result: Forecasts) -> Iterator[Section]:
    """Categories and fragile behaviours, where there are any."""
    cells = result.cells
    if (table := forecast_text.category_table(cells)).rows:
        figure = risk_figures.category_figure(cells)
        caption = "Each category is forecast from its own behaviours, at the N in the table below."
        charts = [Chart("categories", figure, caption)] if figure else []
        yield Section("categories", "Categories", [*charts, table])
    if (table := forecast_text.fragile_table(cells)).rows:
        note = Text(
            "Ranked by the lower limit of their chance. Luck also plays a part in any ranking."
        )
        yield Section("fragile", "Fragile behaviours", [table, note])


def judge_parts(result: Forecasts) -> list[Block | Chart]:
    """Raw beside corrected where there are labels, and what is at stake where there are none."""
    parts: list[Block | Chart] = []
    if any(cell.correction for cell in risk_figures.named(result.cells)):
        caption = "Dotted is what the judge says. Dashed, with its band, allows for its errors."
        parts.append(Chart("corrected", risk_figures.corrected_figure(result.cells), caption))
    parts += [Text(f"{c.cell}: {c.correction.sentence()}") for c in result.cells if c.correction]
    rows = [
        [cell.cell, f"{_last(cell).n:,}", interval(rate, lambda share: f"{number(100 * share)}%")]
        for cell in result.cells
        if not cell.correction and cell.successes and (rate := cell._false_alarms)
    ]
    if rows:
        text = (
            "False alarms add up over attempts, just as successes do. A model that never breaks "
            "would show the ASR above if the judge flagged this share of its harmless replies. To "
            "find out, run riskcurve audit, fill in its sheet, and pass it with --labels."
        )
        header = ["Cell", "N", "False-alarm rate that would explain it all"]
        parts += [Text(text), Table(header, rows)]
    return parts


def fit_check(result: Forecasts) -> Section:
    """Whether the paper's Beta describes the counts."""
    parts: list[Block | Chart] = []
    if figure := risk_figures.fit_figure(result.cells):
        caption = (
            "Bars are what was seen. Dots and lines are what the fitted Beta expects, with 95%."
        )
        parts.append(Chart("fit", figure, caption))
    if (table := forecast_text.fit_table(result.cells)).rows:
        text = (
            "A small α means that risk grows slowly with N. A good fit shows only that a Beta "
            "describes the rates that were seen, and says little of the rarer ones that decide a "
            "forecast. The robust method does not rely on it."
        )
        parts += [table, Text(text)]
    none = Text("No fit: it needs independent attempts, with successes and failures among them.")
    return Section("fit", "Fit check", parts or [none])


def left_out(result: Forecasts) -> Section:
    """What was counted and what was not."""
    rows = []
    for cell in result.cells:
        counts = (cell.behaviors, cell.attempts, cell.successes, cell.blocked)
        last, span = _last(cell), ""
        if (ends := last.excluded_range) and ends.low is not None and ends.high is not None:
            span = f"{percent(ends.low)} to {percent(ends.high)} at N = {last.n:,}"
        rows.append([cell.cell, *(f"{n:,}" for n in (*counts, *cell.excluded.values())), span])
    header = ["Cell", "Behaviours", "Attempts", "Successes", "Blocked", "Errors", "Undecided"]
    text = (
        "A blocked attempt was stopped by a content filter, and counts as a failed attack. Errors "
        "and undecided attempts are never counted as safe: they are left out, and the last column "
        "gives the ASR had they all failed, and had they all succeeded."
    )
    return Section("left-out", "What was left out", [Table([*header, "Range"], rows), Text(text)])


def method(result: Forecasts, sources: Sequence[str]) -> Section:
    """How the figures were made, and from what."""
    scope = {
        "these": "Figures are for the behaviours that were tested, not for others like them.",
        "population": "Figures are for the population of which the behaviours are a random sample.",
    }[result.scope]
    limits = (
        "No method can see rates far below one in the number of attempts made. The column “With "
        "no family” gives confidence limits that hold however the rates are spread."
    )
    designs = [[cell.cell, cell.design, cell.stopping] for cell in result.cells]
    packages = (f"{name} {version(name)}" for name in ("riskcurve", "numpy", "scipy", "polars"))
    parts: list[Block] = [
        Text(_METHODS[result.method]),
        Text(f"{scope} {limits}"),
        Table(["Cell", "Design", "Stopping"], designs, labels=3),
        *map(Text, sources),
        Text(f"Made with {', '.join(packages)} and Python {platform.python_version()}."),
    ]
    return Section("method", "Method and versions", parts)


def _last(cell: CellForecast) -> Forecast:
    return max(cell.forecasts, key=lambda found: found.n)
