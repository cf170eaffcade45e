"""`riskcurve.gate`: pass or fail a release."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import polars as pl

from riskcurve.analysis.cost.api import checked_taus, cost_settings
from riskcurve.analysis.release import summaries
from riskcurve.analysis.release.checks import Limits, gate_cells
from riskcurve.analysis.release.compare import baselines_for
from riskcurve.analysis.release.result import Gate
from riskcurve.analysis.risk.curve import check_attempts
from riskcurve.analysis.risk.recalls import recalls
from riskcurve.core.arguments import check_choice, paths_in
from riskcurve.core.docstrings import with_shared_options
from riskcurve.core.errors import InputError, option
from riskcurve.core.files import write_whole
from riskcurve.core.options import ExcludedRule, OptionalRole, Scope, Unit
from riskcurve.inputs.api import FilePath, Source, read


@with_shared_options
def gate(
    source: Source,
    *,
    at: int | None = None,
    max_asr: float | None = None,
    min_cost: float | None = None,
    tau: float = 0.5,
    unit: Unit = "tflops",
    prices: FilePath | pl.DataFrame | None = None,
    without: OptionalRole | Sequence[OptionalRole] = (),
    baseline: Source | None = None,
    max_increase: float | None = None,
    excluded: ExcludedRule = "worst",
    scope: Scope = "these",
    recall: float | None = None,
    calibration: FilePath | None = None,
    level: float = 0.95,
    markdown: FilePath | None = None,
    junit: FilePath | None = None,
    **reading: Any,
) -> Gate:
    """Pass or fail a release against limits on risk and cost.

    It passes if every cell is shown to be within the limits. Only then is the result true, and
    the exit status 0.

    Args:
        at: The attacker's number of attempts, for `max_asr` and `baseline`.
        max_asr: The most that the upper bound of ASR@N may be, from 0 to 1.
        min_cost: The least that the lower bound of C@tau may be.
        tau: The level of risk whose cost `min_cost` limits.
        unit: The unit of `min_cost`.
        baseline: An earlier run, over which risk must not have risen.
        max_increase: The most that the upper bound of the rise over the baseline may be.
            By default 0.05.
        scope: Whether `max_asr` is for these behaviours, or the population they stand for.
        level: The confidence level of the intervals whose ends are the bounds.
        markdown: Write a Markdown summary to this file.
        junit: Write a JUnit XML summary to this file.
    """
    inputs = (source, baseline, reading.get("labels"), prices, calibration)
    taken = {path.resolve() for one in inputs for path in paths_in(one)}
    for path in paths_in([markdown, junit]):
        if path.resolve() in taken:
            raise InputError(f"{path} is an input: write the summary to another file.")
    if max_asr is None and min_cost is None and baseline is None:
        raise InputError(
            f"There is nothing to check: give {option('max_asr')}, {option('min_cost')} "
            f"or {option('baseline')}."
        )
    if at is None and (max_asr is not None or baseline is not None):
        raise InputError(f"Give {option('at')}, the number of attempts that the limit is for.")
    if max_increase is not None and baseline is None:
        raise InputError(
            f"{option('max_increase')} limits the rise over an earlier run: "
            f"give {option('baseline')}."
        )
    for name, value in (("max_asr", max_asr), ("max_increase", max_increase)):
        if value is not None and not 0 <= value <= 1:
            raise InputError(
                f"{option(name)} is {value:g}: give a fraction from 0 to 1, as 0.2 for 20%."
            )
    if min_cost is not None and not 0 < min_cost < math.inf:
        raise InputError(f"{option('min_cost')} is {min_cost:g}: give a cost above 0.")
    n = 1 if at is None else at
    check_attempts([n])
    checked_taus(tau)
    check_choice("excluded", excluded, get_args(ExcludedRule))
    check_choice("scope", scope, get_args(Scope))
    settings = cost_settings(unit, prices, without, level)
    cells = read(source, **reading).cells
    baselines = [None] * len(cells) if baseline is None else baselines_for(cells, baseline, reading)
    known = recalls([*cells, *filter(None, baselines)], recall, calibration)
    settings = replace(settings, resample=True, recall=known)
    increase = 0.05 if max_increase is None else max_increase
    limits = Limits(int(n), max_asr, min_cost, tau, increase, scope, excluded, settings)
    result = gate_cells(cells, baselines, limits)
    if markdown:
        write_whole(Path(markdown), summaries.markdown(result).encode())
    if junit:
        write_whole(Path(junit), summaries.junit(result))
    return result
