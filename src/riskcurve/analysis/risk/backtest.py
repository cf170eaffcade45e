"""`riskcurve.backtest`: how well each method forecasts attempts that were hidden from it."""

from riskcurve.analysis.risk.backtesting import Backtest, backtest_cell
from riskcurve.analysis.risk.curve import each_forecastable
from riskcurve.core.errors import InputError, check_level
from riskcurve.inputs.api import Source, read


def backtest(
    source: Source,
    *,
    pilot: int | None = None,
    at: int | None = None,
    repeats: int = 20,
    first: bool = False,
    level: float = 0.95,
) -> Backtest:
    """Forecast from a few of each behaviour's attempts, and compare with all of them.

    Args:
        source: Anything that `read` takes, or what it returned.
        pilot: The attempts per behaviour that the methods see. By default a tenth of `at`.
        at: The N to forecast. By default the largest that was measured.
        repeats: How many random pilots to draw.
        first: Use the first attempts as the one pilot. A run that stopped early always does.
        level: The confidence level of the intervals.
    """
    check_level(level)
    if not 1 <= repeats <= 1000:
        raise InputError(f"repeats is {repeats}: give a number from 1 to 1,000.")
    cells, skipped = each_forecastable(
        read(source).cells, level, lambda risk: backtest_cell(risk, pilot, at, repeats, first)
    )
    return Backtest(level, "these", cells, skipped)
