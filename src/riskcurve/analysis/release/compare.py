"""`riskcurve.compare`: whether one model or attack is riskier than another."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import get_args

import polars as pl

from riskcurve.analysis.cost.api import checked_taus, cost_settings
from riskcurve.analysis.cost.charges import best_unit
from riskcurve.analysis.release.compare_result import Comparison
from riskcurve.analysis.release.comparing import compare_cells
from riskcurve.analysis.release.pairing import counterpart
from riskcurve.analysis.risk.curve import check_attempts
from riskcurve.analysis.risk.recalls import recalls
from riskcurve.core.arguments import check_choice, several
from riskcurve.core.data import Cell
from riskcurve.core.errors import InputError
from riskcurve.core.options import ExcludedRule, Unit
from riskcurve.core.values import Notice
from riskcurve.inputs.api import FilePath, Source, read


def compare(
    source: Source,
    *,
    at: int | Sequence[int] = (),
    baseline: Source | None = None,
    tau: float = 0.5,
    unit: Unit | None = None,
    prices: FilePath | pl.DataFrame | None = None,
    without: str | Sequence[str] = (),
    excluded: ExcludedRule = "worst",
    recall: float | None = None,
    calibration: FilePath | None = None,
    level: float = 0.95,
) -> Comparison:
    """Differences in risk and cost between cells, paired on the behaviours that they share.

    Args:
        source: Anything that `read` takes, or what it returned.
        at: Numbers of attempts. By default 1, and the most that every cell measured.
        baseline: What to hold each cell against: the name of one of them, or another source.
            By default every pair is compared.
        tau: The level of risk whose cost is compared.
        unit: The unit of cost. By default the best that every cell has.
        prices: A table of each model's parameters and prices, for input that has only tokens.
        without: Roles to leave out of the cost: judge, attacker or search.
        excluded: Whether errors and undecided attempts widen the intervals, or are ignored.
        recall: The judge's recall, for correcting with labels.
        calibration: A saved calibration to take that recall from.
        level: The confidence with which all of the findings hold together.
    """
    check_attempts(several(at))
    checked_taus(tau)
    check_choice("excluded", excluded, get_args(ExcludedRule))
    settings = cost_settings(unit or "queries", prices, without, level)
    pairs = _pairs(read(source).cells, baseline)
    cells = list(dict.fromkeys(cell for pair in pairs for cell in pair))
    settings = replace(
        settings,
        unit=unit or best_unit(cells, settings.prices),
        recall=recalls(cells, recall, calibration),
    )
    return compare_cells(pairs, [int(n) for n in several(at)], tau, excluded, settings)


def baselines_for(cells: Sequence[Cell], baseline: Source) -> list[Cell]:
    """Each cell's match in another source, under a name that no cell has."""
    names = {cell.name for cell in cells}
    others = read(baseline).cells
    matches = [counterpart(cell, others) for cell in cells]
    notices = tuple(
        Notice("baseline_unmatched", f"The baseline's {c.name} has no match, and is not compared.")
        for c in others
        if c not in matches
    )
    renamed = {
        c: replace(
            c,
            name=f"{c.name} (baseline)" if c.name in names else c.name,
            warnings=c.warnings + notices,
        )
        for c in matches
    }
    return [renamed[match] for match in matches]


def _pairs(cells: Sequence[Cell], baseline: Source | None) -> list[tuple[Cell, Cell]]:
    named = [cell for cell in cells if isinstance(baseline, str) and cell.name == baseline]
    if baseline is not None and not named:
        return list(zip(cells, baselines_for(cells, baseline), strict=True))
    if len(cells) < 2:
        raise InputError(
            f"There is only one cell to compare, {cells[0].name}. Files with the same cell names "
            "are pooled: give the older one as --baseline FILE, or split a table with --by COLUMN."
        )
    if named:
        return [(cell, named[0]) for cell in cells if cell is not named[0]]
    return [(second, first) for first, second in combinations(cells, 2)]
