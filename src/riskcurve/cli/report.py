"""`riskcurve report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from riskcurve.cli.forecast import exit_status
from riskcurve.cli.inputs import Files, Reading, load
from riskcurve.cli.output import JsonFlag, LevelFlag, emit
from riskcurve.core.options import FigureFormat, Method, Scope, Unit
from riskcurve.ui.terminal.output import say

if TYPE_CHECKING:
    from riskcurve.analysis.risk.result import Forecasts

PageFlag = Annotated[Path, Parameter(alias="-o", help="The page to write.")]


def report(
    files: Files,
    *,
    output: PageFlag = Path("report.html"),
    at: tuple[int, ...] = (),
    method: Method = "robust",
    scope: Scope = "these",
    figures: Path | None = None,
    figure_format: tuple[FigureFormat, ...] = ("png", "svg", "pdf"),
    unit: Unit | None = None,
    prices: Path | None = None,
    recall: float | None = None,
    calibration: Path | None = None,
    stress: tuple[Path, ...] = (),
    flips: tuple[Path, ...] = (),
    whitebox: tuple[Path, ...] = (),
    level: LevelFlag = 0.95,
    json: JsonFlag = False,
    reading: Reading | None = None,
) -> int:
    """Write one HTML page that opens offline, and print its answer.

    Args:
        at: A number of attempts. Repeat it for several; the figures run to the largest.
        method: Our default, or one of the published estimators.
        scope: The risk of these behaviours, or of the population that they stand for.
        figures: A folder in which to save each figure as well.
        figure_format: A format to save them in. Repeat it for several.
        unit: The unit of cost. By default the best that every cell has.
        prices: A table of each model's parameters and prices, for input that has only tokens.
        recall: The judge's recall, to assume when correcting with --labels.
        calibration: What `judge calibrate --save` wrote.
        stress: What `judge stress --save` wrote.
        flips: A saved audit of flips.
        whitebox: What `judge whitebox --save` wrote.
    """
    from riskcurve.reporting.api import report as write

    result = write(
        load(files, reading),
        output,
        at=at,
        method=method,
        scope=scope,
        level=level,
        figures=figures,
        figure_format=figure_format,
        unit=unit,
        prices=prices,
        recall=recall,
        calibration=calibration,
        stress=stress,
        flips=flips,
        whitebox=whitebox,
    )
    return announce(result, output, json)


def announce(result: "Forecasts", page: Path, as_json: bool) -> int:
    """Print the answer without the details, which are on the page."""
    emit(result if as_json else result._brief(), as_json)
    say(f"Wrote {page}")
    return exit_status(result)
