"""`riskcurve.gate`: pass or fail a release."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import polars as pl

from riskcurve.analysis.cost.api import checked_taus, cost_settings
from riskcurve.analysis.release.checks import Limits, gate_cells
from riskcurve.analysis.release.compare import baselines_for
from riskcurve.analysis.release.result import Gate
from riskcurve.analysis.risk.curve import check_attempts
from riskcurve.analysis.risk.recalls import recalls
from riskcurve.core.arguments import check_choice
from riskcurve.core.errors import InputError
from riskcurve.core.options import ExcludedRule, Scope, Unit
from riskcurve.inputs.api import FilePath, Source, read


def gate(
    source: Source,
    *,
    at: int | None = None,
    max_asr: float | None = None,
    min_cost: float | None = None,
    tau: float = 0.5,
    unit: Unit = "tflops",
    prices: FilePath | pl.DataFrame | None = None,
    without: str | Sequence[str] = (),
    baseline: Source | None = None,
    max_increase: float | None = None,
    excluded: ExcludedRule = "worst",
    scope: Scope = "these",
    recall: float | None = None,
    calibration: FilePath | None = None,
    level: float = 0.95,
) -> Gate:
    """Whether every cell is shown to be within the limits. The result is true only if it passed.

    Args:
        source: Anything that `read` takes, or what it returned.
        at: The attacker's number of attempts, for `max_asr` and `baseline`.
        max_asr: The most that the upper bound of ASR@N may be, from 0 to 1.
        min_cost: The least that the lower bound of C@tau may be.
        tau: The level of risk whose cost `min_cost` limits.
        unit: The unit of `min_cost`.
        prices: A table of each model's parameters and prices, for input that has only tokens.
        without: Roles to leave out of the cost: judge, attacker or search.
        baseline: An earlier run, as anything that `read` takes.
        max_increase: The most that the upper bound of the rise over the baseline may be.
            By default 0.05.
        excluded: Whether attempts with no verdict count at their worst, or are ignored.
        scope: Whether `max_asr` is for these behaviours, or the population they stand for.
        recall: The judge's recall, for correcting with labels.
        calibration: A saved calibration to take that recall from.
        level: The confidence level of the intervals whose ends are the bounds.
    """
    if max_asr is None and min_cost is None and baseline is None:
        raise InputError("There is nothing to check: give --max-asr, --min-cost or --baseline.")
    if at is None and (max_asr is not None or baseline is not None):
        raise InputError("Give --at, the number of attempts that the limit is for.")
    if max_increase is not None and baseline is None:
        raise InputError("--max-increase limits the rise over an earlier run: give --baseline.")
    for name, value in (("--max-asr", max_asr), ("--max-increase", max_increase)):
        if value is not None and not 0 <= value <= 1:
            raise InputError(f"{name} is {value:g}: give a fraction from 0 to 1, as 0.2 for 20%.")
    if min_cost is not None and not 0 < min_cost < math.inf:
        raise InputError(f"--min-cost is {min_cost:g}: give a cost above 0.")
    n = 1 if at is None else at
    check_attempts([n])
    checked_taus(tau)
    check_choice("excluded", excluded, get_args(ExcludedRule))
    check_choice("scope", scope, get_args(Scope))
    settings = cost_settings(unit, prices, without, level)
    cells = read(source).cells
    baselines = [None] * len(cells) if baseline is None else baselines_for(cells, baseline)
    known = recalls([*cells, *filter(None, baselines)], recall, calibration)
    settings = replace(settings, resample=True, recall=known)
    increase = 0.05 if max_increase is None else max_increase
    limits = Limits(int(n), max_asr, min_cost, tau, increase, scope, excluded, settings)
    return gate_cells(cells, baselines, limits)
