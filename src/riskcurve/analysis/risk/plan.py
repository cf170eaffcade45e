"""`riskcurve.plan`: how to split a budget between behaviours and attempts."""

from riskcurve.analysis.risk.curve import check_attempts, each_forecastable
from riskcurve.analysis.risk.planning import Plan, plan_cell
from riskcurve.core.errors import check_level
from riskcurve.inputs.api import Source, read


def plan(
    source: Source,
    *,
    budget: int,
    at: int = 1000,
    max_behaviors: int | None = None,
    level: float = 0.95,
) -> Plan:
    """Rehearse ways to spend a budget, in worlds that resemble a pilot run.

    Args:
        source: The pilot: anything that `read` takes, or what it returned.
        budget: Attempts in total, for each cell.
        at: The N whose ASR the run is to forecast.
        max_behaviors: How many behaviours there are to choose from. By default 100,000.
        level: The confidence level of the intervals.
    """
    check_level(level)
    check_attempts([at, budget])
    cells, skipped = each_forecastable(
        read(source).cells, level, lambda risk: plan_cell(risk, int(budget), int(at), max_behaviors)
    )
    return Plan(level, "robust", "population", int(budget), int(at), cells, skipped)
