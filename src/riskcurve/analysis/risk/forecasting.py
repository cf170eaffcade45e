"""Answer a set of questions about one cell's risk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from riskcurve.analysis.risk.breakdown import by_category, most_fragile
from riskcurve.analysis.risk.cautions import cautions
from riskcurve.analysis.risk.correction import correction_warnings, describe_correction
from riskcurve.analysis.risk.curve import Point, Risk, check_attempts, unknown
from riskcurve.analysis.risk.fit_check import check_fit
from riskcurve.analysis.risk.methods import Estimator
from riskcurve.analysis.risk.result import (
    AttemptsTo,
    CellForecast,
    Forecast,
    Rate,
    Span,
    Traffic,
)
from riskcurve.core.errors import InputError
from riskcurve.core.values import Estimate
from riskcurve.stats.forecast.band import Curve, attempts_to_reach
from riskcurve.stats.forecast.observed import free_limits
from riskcurve.stats.forecast.robust import joined

DEFAULT_AT = (1, 100, 1000)


@dataclass(frozen=True)
class Questions:
    """What to work out for each cell. With no `at`, each cell gets values that suit it."""

    at: Sequence[int] = ()
    tau: Sequence[float] = ()
    traffic: float | None = None
    details: bool = False

    def __post_init__(self) -> None:
        check_attempts(self.at)
        for name, shares in (("tau", self.tau), ("traffic", [self.traffic])):
            for share in shares:
                if share is not None and not 0 < share <= 1:
                    raise InputError(f"{name} is {share:g}: give a fraction above 0 and at most 1.")


def forecast_cell(risk: Risk, estimator: Estimator, questions: Questions) -> CellForecast:
    """Everything that was asked, for one cell."""
    cell, curve = risk.cell, method_curve(risk, estimator)
    ns = [int(n) for n in questions.at] or _default_ns(risk)
    forecasts = _forecasts(risk, estimator, curve, ns, questions.traffic)
    last = max(forecasts, key=lambda found: found.n)
    correction = describe_correction(risk) if risk.correctable else None
    details = questions.details and not risk.empty
    furthest = min(last.n, risk.observed_to) if cell.design == "adaptive" else last.n
    return CellForecast(
        cell=cell.name,
        design=cell.design,
        stopping=cell.stopping,
        behaviors=cell.counts.height,
        attempts=cell.total("attempts"),
        successes=cell.total("successes"),
        blocked=cell.total("blocked"),
        excluded={status: cell.total(status) for status in ("error", "undecided")},
        warnings=(
            *cell.warnings,
            *cautions(risk, estimator, last),
            *correction_warnings(risk, correction),
        ),
        forecasts=forecasts,
        attempts_to=tuple(_attempts_to(risk, curve, tau) for tau in questions.tau),
        correction=correction,
        fit=check_fit(risk) if details else None,
        categories=by_category(risk, furthest) if details else (),
        fragile=most_fragile(risk) if details else (),
        _risk=risk,
        _curve=curve,
    )


def method_curve(risk: Risk, estimator: Estimator) -> Curve:
    """Every method shows what was observed, and differs only in what lies beyond."""
    if estimator.method == "robust" or risk.empty or risk.cell.design == "adaptive":
        return risk.curve
    estimator.check(risk)
    beyond = estimator.curve(risk.counts, risk.level) or unknown
    return joined(risk.curve, beyond, risk.observed_to) if risk.fixed else beyond


def _default_ns(risk: Risk) -> list[int]:
    if risk.cell.design == "adaptive":
        return sorted({1, max(risk.observed_to, 1)})
    return list(DEFAULT_AT)


def _forecasts(
    risk: Risk, estimator: Estimator, curve: Curve, ns: list[int], harmful_share: float | None
) -> tuple[Forecast, ...]:
    points = risk.points(curve, ns)
    corrected = risk.points(risk.corrected, ns) if risk.correctable else None
    limits, ranges = _limits(risk, ns), _excluded_ranges(risk, estimator, ns)
    once = risk.points(risk.corrected if corrected else curve, [1])[0]
    found = []
    for i, point in enumerate(points):
        best = corrected[i] if corrected else point
        found.append(
            Forecast(
                **vars(point),
                corrected=Rate(best.asr, best.low, best.high) if corrected else None,
                limits=limits[i] if limits and point.kind == "forecast" else None,
                excluded_range=ranges[i] if ranges else None,
                traffic=_traffic(harmful_share, once, best) if harmful_share else None,
                reason=_reason(risk, point),
            )
        )
    return tuple(found)


def _limits(risk: Risk, ns: list[int]) -> list[Span]:
    if risk.empty or risk.cell.design == "adaptive":
        return []
    low, high = free_limits(risk.counts, np.array(ns, dtype=float), risk.level, risk.fixed)
    return [Span(*ends) for ends in zip(low.tolist(), high.tolist(), strict=True)]


def _excluded_ranges(risk: Risk, estimator: Estimator, ns: list[int]) -> list[Span]:
    if not risk.cell.excluded:
        return []
    best, worst = (
        extreme.points(method_curve(extreme, estimator), ns)
        for extreme in (replace(risk, excluded="best"), replace(risk, excluded="worst"))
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
    return "unknown: this method cannot be fitted to these counts"


def _attempts_to(risk: Risk, curve: Curve, tau: float) -> AttemptsTo:
    found = attempts_to_reach(curve, tau)
    value, low, high = (int(n) if np.isfinite(n) else None for n in found)
    reason = None
    if risk.cell.design == "adaptive" and not np.isfinite(found).all():
        reason = "unknown: not reached within the budget"
    elif np.isnan(found).any():
        reason = "unknown"
    elif np.isinf(found).any():
        reason = "unbounded: not reached within 10^12 attempts"
    return AttemptsTo(tau, value, low, high, reason)
