"""The paper's Beta fit of a cell, and whether it describes the counts."""

from dataclasses import dataclass

from riskcurve.analysis.risk.curve import Risk, known
from riskcurve.analysis.risk.methods import fittable
from riskcurve.core.values import Estimate
from riskcurve.stats.forecast import beta_binomial
from riskcurve.stats.forecast.goodness import Goodness, goodness

_LEAST_FOR_A_TEST = 10  # behaviours


@dataclass(frozen=True)
class FitCheck:
    """α, β and the unbreakable share, and p-values that are small when a Beta does not fit."""

    alpha: Estimate
    beta: Estimate
    alpha_se: float | None
    beta_se: float | None
    unbreakable: Estimate
    p_value: float | None
    checks: dict[str, float]
    _goodness: Goodness | None


def check_fit(risk: Risk) -> FitCheck | None:
    """None for a cell that cannot determine a Beta. The test needs fixed counts."""
    if risk.empty or risk.by_trials or risk.reused or not fittable(risk.counts):
        return None
    counts = risk.counts
    fit, spike = beta_binomial.fit(counts), beta_binomial.fit_spike(counts, risk.level)
    reason = "unknown: the likelihood has no clear peak" if fit.covariance is None else None
    alpha, beta = (
        Estimate(float(value), known(low), known(high), reason)
        for value, low, high in zip((fit.alpha, fit.beta), *fit.intervals(risk.level), strict=True)
    )
    test = goodness(counts, fit) if risk.fixed and counts.behaviors >= _LEAST_FOR_A_TEST else None
    return FitCheck(
        alpha,
        beta,
        known(fit.errors[0]),
        known(fit.errors[1]),
        Estimate(spike.share, spike.low, spike.high),
        test.combined if test else None,
        test.checks if test else {},
        test,
    )
