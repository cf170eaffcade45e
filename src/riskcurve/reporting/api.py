"""`riskcurve.report`: one HTML page that opens offline."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict, get_args

from riskcurve.analysis.cost.api import cost
from riskcurve.analysis.cost.charges import best_unit
from riskcurve.analysis.release.compare import compare
from riskcurve.analysis.risk.api import forecast
from riskcurve.analysis.risk.result import Forecasts
from riskcurve.core.arguments import check_choice, several
from riskcurve.core.data import Data
from riskcurve.core.display import Text
from riskcurve.core.docstrings import with_shared_options
from riskcurve.core.errors import InputError
from riskcurve.core.files import write_whole
from riskcurve.core.options import FigureFormat, Method, Scope, Unit
from riskcurve.inputs.api import FilePath, Source, read
from riskcurve.inputs.prices import read_prices
from riskcurve.reporting import risk_sections
from riskcurve.reporting.compare_section import compare_section
from riskcurve.reporting.cost_section import cost_section
from riskcurve.reporting.figures import saved
from riskcurve.reporting.judge_findings import Paths, judge_findings
from riskcurve.reporting.judge_section import judge_section
from riskcurve.reporting.page import page
from riskcurve.reporting.result import Report
from riskcurve.reporting.section import Chart, Section

_MOST_COMPARED = 6  # cells, which make 15 pairs
_NO_COST = Section(
    "cost",
    "What it costs",
    [
        Text(
            "Not measured: the input does not give tokens, FLOPs or dollars for every cell. "
            "For a cost in queries or seconds, add --unit."
        )
    ],
)


class _Costing(TypedDict):
    """The arguments that `cost` and `compare` share."""

    unit: Unit
    prices: FilePath | None
    recall: float | None
    calibration: FilePath | None
    level: float


@with_shared_options
def report(
    source: Source,
    output: FilePath = "report.html",
    *,
    at: int | Sequence[int] = (),
    method: Method = "robust",
    scope: Scope = "these",
    level: float = 0.95,
    figures: FilePath | None = None,
    figure_format: FigureFormat | Sequence[FigureFormat] = ("png", "svg", "pdf"),
    unit: Unit | None = None,
    prices: FilePath | None = None,
    recall: float | None = None,
    calibration: FilePath | None = None,
    stress: Paths = None,
    flips: Paths = None,
    whitebox: Paths = None,
    **reading: Any,
) -> Report:
    """Write one HTML page that opens offline, with the answer, figures and checks.

    Args:
        output: The page, a name that ends in .html.
        at: Numbers of attempts. The figures run to the largest.
        figures: A folder in which to save each figure as well.
        figure_format: The formats to save them in.
        calibration: What `riskcurve judge calibrate --save` wrote.
        stress: What `riskcurve judge stress --save` wrote.
        flips: A saved audit of flips.
        whitebox: What `riskcurve judge whitebox --save` wrote.
    """
    output = Path(output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: the report is a web page, so end its name in .html.")
    for name in several(figure_format):
        check_choice("figure_format", name, get_args(FigureFormat))
    data = read(source, **reading)
    result = forecast(
        data,
        at,
        method=method,
        scope=scope,
        level=level,
        details=True,
        recall=recall,
        calibration=calibration,
    )
    found = judge_findings(
        data, calibration=calibration, stress=stress, flips=flips, whitebox=whitebox, level=level
    )
    costing: _Costing = {
        "unit": unit or best_unit(data.cells, None if prices is None else read_prices(prices)),
        "prices": prices,
        "recall": recall,
        "calibration": calibration,
        "level": level,
    }
    has_cost = unit is not None or costing["unit"] != "queries"
    sections = [
        risk_sections.answer(result),
        *risk_sections.breakdown(result),
        *_comparison(data, result, costing),
        cost_section(cost(data, **costing)) if has_cost else _NO_COST,
        judge_section(found, risk_sections.judge_parts(result)),
        risk_sections.fit_check(result),
        risk_sections.left_out(result),
        risk_sections.method(result, data.sources),
    ]
    write_whole(output, page(sections).encode())
    if figures is not None:
        _export(sections, Path(figures), several(figure_format))
    return Report(**vars(result), _page=str(output))


def _comparison(data: Data, result: Forecasts, costing: _Costing) -> Iterator[Section]:
    if not 2 <= len(data.cells) <= _MOST_COMPARED:
        return
    furthest = max(found.n for cell in result.cells for found in cell.forecasts)
    measured = max(min(cell._observed_to for cell in result.cells), 1)
    at = sorted({min(measured, furthest), furthest})
    try:
        compared = compare(data, at=at, **costing)
    except InputError as error:
        yield Section("compare", "Which is riskier", [Text(f"Not compared. {error}")])
    else:
        yield compare_section(compared)


def _export(sections: Sequence[Section], folder: Path, formats: Sequence[FigureFormat]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for chart in (part for s in sections for part in s.parts if isinstance(part, Chart)):
        for file_format in formats:
            write_whole(folder / f"{chart.name}.{file_format}", saved(chart.figure, file_format))
