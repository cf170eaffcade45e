"""The forecast for each target's attacks together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from riskcurve.analysis.risk.curve import Risk
from riskcurve.analysis.risk.figures import CellForecast
from riskcurve.analysis.risk.forecasting import Questions, forecast_cell
from riskcurve.analysis.risk.methods import Estimator
from riskcurve.analysis.risk.outcomes import Excluded
from riskcurve.analysis.risk.overruling import without_unreached
from riskcurve.analysis.risk.together import attack_groups, together
from riskcurve.core.data import Cell
from riskcurve.core.options import Scope
from riskcurve.core.values import Notice


def forecasts_together(
    cells: Sequence[Cell], questions: Questions, level: float, scope: Scope
) -> tuple[CellForecast, ...]:
    """One for each target and judge that has several attacks, by the robust method."""
    return tuple(
        _forecast(name, [without_unreached(cell) for cell in group], questions, level, scope)
        for name, group in attack_groups(cells).items()
        if len(group) > 1
    )


def _forecast(
    name: str, cells: Sequence[Cell], questions: Questions, level: float, scope: Scope
) -> CellForecast:
    def model(excluded: Excluded) -> Risk:
        return Risk(together(name, cells, excluded), level, scope, excluded)

    found = forecast_cell(model("ignore"), Estimator(), replace(questions, breakdown=False), model)
    return replace(
        found,
        members=tuple(cell.name for cell in cells),
        warnings=(*found.warnings, *_notices(name, cells)),
    )


def _notices(name: str, cells: Sequence[Cell]) -> Iterator[Notice]:
    if any(cell.labels is not None for cell in cells):
        yield Notice(
            "not_corrected",
            f"{name}: the risk of the attacks together is not corrected for the judge's errors. "
            "Each label replaces the verdict on its own attempt, and the other verdicts stand.",
        )
    tried = {
        frozenset(cell.counts.filter(cell.counts["attempts"] > 0)["behavior"]) for cell in cells
    }
    if len(tried) > 1:
        yield Notice(
            "behaviors_differ",
            f"{name}: some behaviours were judged under only some of the attacks, and the others "
            "might break them too.",
        )
