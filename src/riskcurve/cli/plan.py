"""`riskcurve plan`."""

from riskcurve.cli.inputs import Files, Reading, load
from riskcurve.cli.output import JsonFlag, LevelFlag, emit


def plan(
    files: Files,
    *,
    budget: int,
    at: int = 1000,
    max_behaviors: int | None = None,
    level: LevelFlag = 0.95,
    json: JsonFlag = False,
    reading: Reading | None = None,
) -> None:
    """From a pilot, how to split a budget between behaviours and attempts.

    Args:
        budget: Attempts in total, for each cell.
        at: The N whose success rate the run is to forecast.
        max_behaviors: How many behaviours there are to choose from.
    """
    from riskcurve.analysis.risk.plan import plan as split

    data = load(files, reading)
    emit(split(data, budget=budget, at=at, max_behaviors=max_behaviors, level=level), json)
