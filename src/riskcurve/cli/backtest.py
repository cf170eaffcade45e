"""`riskcurve backtest`."""

from riskcurve.cli.inputs import Files, Reading, load
from riskcurve.cli.output import JsonFlag, LevelFlag, emit


def backtest(
    files: Files,
    *,
    pilot: int | None = None,
    at: int | None = None,
    repeats: int = 20,
    first: bool = False,
    level: LevelFlag = 0.95,
    json: JsonFlag = False,
    reading: Reading | None = None,
) -> None:
    """Hide most of your attempts, forecast them with each method, and show error and coverage.

    Args:
        pilot: The attempts per behaviour that the methods see. By default a tenth of --at.
        at: The N to forecast. By default the largest that was measured.
        repeats: How many random pilots to draw.
        first: Use the first attempts as the one pilot. A run that stopped early always does.
    """
    from riskcurve.analysis.risk.backtest import backtest as test

    data = load(files, reading)
    emit(test(data, pilot=pilot, at=at, repeats=repeats, first=first, level=level), json)
