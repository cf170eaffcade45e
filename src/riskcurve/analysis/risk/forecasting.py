"""Answer a set of questions about one cell's risk."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from riskcurve.analysis.risk.breakdown import by_category, most_fragile
from riskcurve.analysis.risk.cautions import cautions
from riskcurve.analysis.risk.correction import (
    correction_warnings,
    describe_correction,
    explaining_false_alarms,
)
from riskcurve.analysis.risk.curve import Point, Risk, check_attempts, unknown
from riskcurve.analysis.risk.figures import (
    AttemptsTo,
    CellForecast,
    Forecast,
    Rate,
    SampledCurve,
    Span,
    Traffic,
)
from riskcurve.analysis.risk.fit_check import check_fit
from riskcurve.analysis.risk.methods import Estimator
from riskcurve.analysis.risk.outcomes import Excluded, in_doubt, without_verdict
from riskcurve.core.errors import InputError, option
from riskcurve.core.values import Estimate
from riskcurve.stats.forecast.band import Curve, attempts_to_reach, ended
from riskcurve.stats.forecast.observed import free_limits
from riskcurve.stats.forecast.robust import joined

DEFAULT_AT = (1, 100, 1000)
_DRAWN_POINTS = 48

#: The model of a cell whose attempts with no verdict are counted in the given way.
Recount = Callable[[Excluded], Risk]


@dataclass(frozen=True)
class Questions:
    """What to work out for each cell. With no `at`, each cell gets values that suit it."""

    at: Sequence[int] = ()
    tau: Sequence[float] = ()
    traffic: float | None = None
    details: bool = False
    breakdown: bool = True  # whether the details go beyond the curve, to categories and the fit

    def __post_init__(self) -> None:
        check_attempts(self.at)
        for name, shares in (("tau", self.tau), ("traffic", [self.traffic])):
            for share in shares:
                if share is not None and not 0 < share <= 1:
                    raise InputError(
                        f"{option(name)} is {share:g}: give a fraction above 0 and at most 1."
                    )


def forecast_cell(
    risk: Risk, estimator: Estimator, questions: Questions, recount: Recount | None = None
) -> CellForecast:
    """Everything that was asked, for one cell."""
    cell, curve = risk.cell, method_curve(risk, estimator)
    ns = [int(n) for n in questions.at] or _default_ns(risk)
    ranges = _excluded_ranges(risk, estimator, ns, recount)
    forecasts = _forecasts(risk, curve, ns, ranges, questions.traffic)
    last = max(forecasts, key=lambda found: found.n)
    correction = describe_correction(risk) if risk.correctable else None
    details = questions.details and not risk.empty
    breakdown = details and questions.breakdown
    furthest = int(min(last.n, risk.reach))
    return CellForecast(
        cell=cell.name,
        design=cell.design,
        stopping=cell.stopping,
        behaviors=cell.counts.height,
        attempts=cell.total("attempts"),
        successes=cell.total("successes"),
        blocked=cell.total("blocked"),
        excluded=without_verdict(cell),
        warnings=(
            *cell.warnings,
            *cautions(risk, estimator, last),
            *correction_warnings(risk, correction),
        ),
        forecasts=forecasts,
        attempts_to=tuple(_attempts_to(risk, curve, tau) for tau in questions.tau),
        correction=correction,
        fit=check_fit(risk) if breakdown else None,
        categories=by_category(risk, furthest) if breakdown else (),
        fragile=most_fragile(risk) if breakdown else (),
        _judged_behaviors=0 if risk.empty else risk.counts.behaviors,
        _observed_to=risk.observed_to,
        _furthest=_furthest(risk, curve, forecasts),
        _curve=_sampled(risk, curve, ns) if details else None,
        _corrected=_sampled(risk, risk.corrected, ns) if details and correction else None,
        _false_alarms=explaining_false_alarms(risk, furthest) if details else None,
        unreached=cell.total("unreached"),
        prompts=risk.prompts,
    )


def _furthest(risk: Risk, curve: Curve, forecasts: Sequence[Forecast]) -> Forecast | None:
    if 0 < risk.reach < max(found.n for found in forecasts):
        # What an attack broke as far as the curve goes, it also breaks with more attempts.
        forecasts = _forecasts(risk, curve, [int(risk.reach)], [], None)
    known = (found for found in forecasts if found.asr is not None)
    return max(known, key=lambda found: found.n, default=None)


def _sampled(risk: Risk, curve: Curve, asked: Sequence[int]) -> SampledCurve:
    end = min(max(*asked, 10), risk.reach)
    ns = np.r_[np.geomspace(1, end, _DRAWN_POINTS).round(), asked, max(risk.observed_to, 1)]
    ns = np.unique(ns.clip(max=end))
    band = curve(ns)
    known = ~np.isnan(band.value)
    parts = (np.where(np.isnan(part), band.value, part)[known].tolist() for part in band)
    return SampledCurve(tuple(ns[known].astype(int).tolist()), *map(tuple, parts))


def method_curve(risk: Risk, estimator: Estimator) -> Curve:
    """Every method shows what was observed, and differs only in what lies beyond."""
    if estimator.method == "robust" or risk.empty or risk.by_trials or risk.reused:
        return risk.curve
    estimator.check(risk)
    beyond = estimator.curve(risk.counts, risk.level) or unknown
    return ended(joined(risk.curve, beyond, risk.observed_to) if risk.fixed else beyond, risk.reach)


def _default_ns(risk: Risk) -> list[int]:
    if risk.cell.design == "adaptive":
        return sorted({1, max(risk.observed_to, 1)})
    return sorted({int(min(n, risk.reach or n)) for n in DEFAULT_AT})


def _forecasts(
    risk: Risk, curve: Curve, ns: list[int], ranges: list[Span], harmful_share: float | None
) -> tuple[Forecast, ...]:
    points = risk.points(curve, ns)
    corrected = risk.points(risk.corrected, ns) if risk.correctable else None
    limits = _limits(risk, ns)
    once = (
        risk.points(risk.corrected if corrected else curve, [1])[0] if harmful_share else points[0]
    )
    found = []
    for i, point in enumerate(points):
        best = corrected[i] if corrected else point
        found.append(
            Forecast(
                **vars(point),
                corrected=Rate(best.asr, best.low, best.high) if corrected else None,
                limits=limits[i] if limits and risk.observed_to < point.n <= risk.reach else None,
                excluded_range=ranges[i] if ranges else None,
                traffic=_traffic(harmful_share, once, best) if harmful_share else None,
                reason=_reason(risk, point),
            )
        )
    return tuple(found)


def _limits(risk: Risk, ns: list[int]) -> list[Span]:
    if risk.empty or risk.by_trials or risk.reused:
        return []
    low, high = free_limits(risk.counts, np.array(ns, dtype=float), risk.level, risk.fixed)
    return [Span(*ends) for ends in zip(low.tolist(), high.tolist(), strict=True)]


def _excluded_ranges(
    risk: Risk, estimator: Estimator, ns: list[int], recount: Recount | None
) -> list[Span]:
    if not in_doubt(risk.cell):
        return []
    recount = recount or (lambda excluded: replace(risk, excluded=excluded))
    best, worst = (
        extreme.points(method_curve(extreme, estimator), ns)
        for extreme in (recount("best"), recount("worst"))
    )
    return [Span(low.asr, high.asr) for low, high in zip(best, worst, strict=True)]


def _traffic(share: float, once: Point, point: Point) -> Traffic:
    """Both readings rise with the ASR that they use, so its limits map to theirs."""
    unrelated = (
        None if rate is None else 1 - (1 - share * rate) ** point.n
        for rate in (once.asr, once.low, once.high)
    )
    retrying = (
        None if rate is None else share * rate for rate in (point.asr, point.low, point.high)
    )
    return Traffic(share, Estimate(*unrelated), Estimate(*retrying))  # type: ignore[arg-type]


def _reason(risk: Risk, point: Point) -> str | None:
    if risk.empty:
        return "unknown: no attempt was judged"
    if point.asr is not None:
        return "unknown: this method gives no interval here" if point.low is None else None
    if risk.cell.design == "adaptive":
        return "unknown: an adaptive attack is not extrapolated past its budget"
    if point.n > risk.reach:
        return "unknown: a list of prompts is not extrapolated as if they were fresh"
    return "unknown: this method cannot be fitted to these counts"


def _attempts_to(risk: Risk, curve: Curve, tau: float) -> AttemptsTo:
    found = attempts_to_reach(curve, tau)
    value, low, high = (int(n) if np.isfinite(n) else None for n in found)
    reason = None
    if 0 < risk.reach < math.inf and not np.isfinite(found).all():
        reason = "unknown: not reached within the budget"
    elif np.isnan(found).any():
        reason = "unknown"
    elif np.isinf(found).any():
        reason = "unbounded: not reached within 10^12 attempts"
    return AttemptsTo(tau, value, low, high, reason)
