"""`riskcurve.cost`: what an attacker spends to reach a level of risk."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import polars as pl

from riskcurve.analysis.cost.metrics import CostSettings
from riskcurve.analysis.cost.result import Costs
from riskcurve.analysis.cost.summaries import cost_cells
from riskcurve.analysis.risk.recalls import recalls
from riskcurve.core.arguments import check_choice, several
from riskcurve.core.errors import InputError, check_level
from riskcurve.core.options import Convention, OptionalRole, Unit
from riskcurve.inputs.api import FilePath, Source, read
from riskcurve.inputs.prices import read_prices

_OPTIONAL_ROLES = get_args(OptionalRole)


def cost(
    source: Source,
    *,
    tau: float | Sequence[float] = (0.2, 0.5, 0.8),
    unit: Unit = "tflops",
    convention: Convention = "paper",
    prices: FilePath | pl.DataFrame | None = None,
    without: str | Sequence[str] = (),
    spend: float | Sequence[float] = (),
    resample: bool = False,
    recall: float | None = None,
    calibration: FilePath | None = None,
    level: float = 0.95,
) -> Costs:
    """Each cell's curve of risk against cost, with C@tau, CAURC and AE.

    Args:
        source: Anything that `read` takes, or what it returned.
        tau: The shares of behaviours to break, each in (0, 1].
        unit: What to count.
        convention: The paper's definitions, or those of its authors' code.
        prices: A table of each model's parameters and prices, for input that has only tokens.
        without: Roles to leave out of the cost: judge, attacker or search.
        spend: Costs per behaviour at which to give every cell's risk. By default, round ones.
        resample: Take intervals from resampling behaviours, even where there are several seeds.
        recall: The judge's recall, for correcting with labels.
        calibration: A saved calibration to take that recall from.
        level: The confidence level of the intervals.
    """
    taus, spends = checked_taus(tau), [float(value) for value in several(spend)]
    for value in spends:
        if not 0 < value < math.inf:
            raise InputError(f"spend is {value:g}: give a cost above 0.")
    check_choice("convention", convention, get_args(Convention))
    cells = read(source).cells
    settings = replace(
        cost_settings(unit, prices, without, level),
        convention=convention,
        resample=resample,
        recall=recalls(cells, recall, calibration),
    )
    return cost_cells(cells, taus, spends, settings)


def cost_settings(
    unit: Unit,
    prices: FilePath | pl.DataFrame | None,
    without: str | Sequence[str],
    level: float,
) -> CostSettings:
    """Check the arguments that every function which counts a cost takes, and read the prices."""
    check_level(level)
    check_choice("unit", unit, get_args(Unit))
    for role in several(without):
        check_choice("without", role, _OPTIONAL_ROLES)
    roles = tuple(role for role in _OPTIONAL_ROLES if role in several(without))
    listed = {} if prices is None else read_prices(prices)
    return CostSettings(unit=unit, prices=listed, without=roles, level=level)


def checked_taus(tau: float | Sequence[float]) -> list[float]:
    """Levels of risk, each in (0, 1]."""
    taus = [float(value) for value in several(tau)]
    if not taus:
        raise InputError("Give at least one tau, such as 0.5.")
    for value in taus:
        if not 0 < value <= 1:
            raise InputError(f"tau is {value:g}: give a fraction in (0, 1], such as 0.5 for 50%.")
    return taus
