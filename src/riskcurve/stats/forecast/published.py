"""The estimators of Feng et al. (arXiv 2601.22636), as published."""

import numpy as np
from scipy.special import digamma, gammaln, ndtri

from riskcurve.stats.forecast.band import Band, Curve
from riskcurve.stats.forecast.beta_binomial import BetaFit, SpikeFit
from riskcurve.stats.forecast.counts import Counts
from riskcurve.stats.forecast.observed import observed
from riskcurve.stats.types import Floats


def plugin(fit: BetaFit, level: float, small_n: bool = False) -> Curve:
    """1 − Γ(α + β) / Γ(β) · N^−α, with a delta-method interval."""
    alpha, beta = fit.alpha, fit.beta

    def curve(ns: Floats) -> Band:
        ns = ns + _offset(fit, small_n)
        log_survival = gammaln(alpha + beta) - gammaln(beta) - alpha * np.log(ns)
        survival = np.exp(log_survival.clip(max=0))
        if fit.covariance is None:
            return Band.bare(1 - survival)
        moved = small_n * alpha / ns
        by_alpha = digamma(alpha + beta) - np.log(ns) - moved / 2
        slopes = np.array([by_alpha, digamma(alpha + beta) - digamma(beta) - moved])
        error = survival * np.sqrt(((fit.covariance @ slopes) * slopes).sum(axis=0))
        value, reach = 1 - survival, ndtri((1 + level) / 2) * error
        return Band(value, (value - reach).clip(0), (value + reach).clip(max=1))

    return curve


def anchored(counts: Counts, fit: BetaFit, level: float, small_n: bool = False) -> Curve:
    """1 − (1 − ASR@n)(n/N)^α at the smallest count n, with α's Wald interval mapped through it."""
    n, offset = counts.smallest, _offset(fit, small_n)
    survival = 1 - observed(counts, np.array([float(n)]))
    reach = ndtri((1 + level) / 2) * fit.errors[0]
    alphas = np.maximum([fit.alpha, fit.alpha - reach, fit.alpha + reach], 0)

    def curve(ns: Floats) -> Band:
        ratio = np.minimum((n + offset) / (ns + offset), 1)
        values = (1 - survival * ratio**alpha for alpha in alphas)
        return Band(*values) if np.isfinite(reach) else Band.bare(next(values))

    return curve


def line(counts: Counts) -> Curve | None:
    """−log ASR@N = a·N^−b through the observed curve. None if that curve does not rise."""
    n = counts.smallest
    # The points and their weights are those of saber-risk, which starts at N = 5.
    points = np.arange(5.0, n, max(1, (n - 5) // 30)) if n > 6 else np.arange(1.0, n + 1)
    values = observed(counts, points)
    usable = (values > 0) & (values < 1)
    if usable.sum() < 2:
        return None
    points, values = points[usable], values[usable]
    slope, intercept = np.polyfit(np.log(points), np.log(-np.log(values)), 1, w=1 / points)
    return lambda ns: Band.bare(np.exp(-np.exp(intercept + min(slope, 0) * np.log(ns))))


def naive(counts: Counts) -> Curve:
    """The mean of 1 − (1 − k/n)^N, which takes a behaviour with no success to be unbreakable."""
    miss = 1 - counts.successes / counts.attempts
    return lambda ns: Band.bare(counts.weight @ (1 - miss[:, None] ** ns) / counts.behaviors)


def spike(fit: SpikeFit) -> Curve:
    """(1 − π)(1 − S(N)), for an unbreakable share π."""
    return lambda ns: Band.bare((1 - fit.share) * (1 - fit.slab.survival(ns)))


def _offset(fit: BetaFit, small_n: bool) -> float:
    """What the small-N correction adds to N."""
    return fit.beta + (fit.alpha - 1) / 2 if small_n else 0.0
