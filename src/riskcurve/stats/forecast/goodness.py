"""Does a Beta describe fixed counts? One answer from a chi-square test and predictive checks."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from riskcurve.stats.forecast.beta_binomial import BetaFit
from riskcurve.stats.forecast.counts import Counts
from riskcurve.stats.types import Floats, Ints

_SIMULATED = 2_000_000  # behaviours over all replicates, of which there are 200 to 1,000
_AT_ONCE = 200_000  # of them, which bounds the memory


@dataclass(frozen=True)
class Goodness:
    """P-values by check, and the histogram of successes that the chi-square test compares."""

    checks: dict[str, float]
    combined: float  # by Fisher's method
    starts: Ints  # the fewest successes in each bin
    observed: Ints
    expected: Floats
    low: Floats  # the central 95% of the replicates
    high: Floats


def goodness(counts: Counts, fit: BetaFit) -> Goodness:
    """Compare the counts with replicates drawn from the fit and its uncertainty."""
    rng = np.random.default_rng(0)
    k, n = (np.repeat(x, counts.weight) for x in (counts.successes, counts.attempts))
    edges = np.unique(np.r_[0:4, 2 ** np.arange(2, 63)].clip(max=n.max()))
    logs = np.log([fit.alpha, fit.beta])
    covariance = np.zeros((2, 2)) if fit.covariance is None else fit.covariance
    replicates = int(np.clip(_SIMULATED // len(n), 200, 1000))
    shapes = rng.multivariate_normal(logs, covariance / np.exp(logs + logs[:, None]), replicates)

    def summary(successes: Ints) -> Floats:
        """For each row: the share unbroken, the variance, the largest rate, and the histogram."""
        rates, size = successes / n, len(successes) * len(edges)
        bins = np.searchsorted(edges, successes, "right") - 1
        bins += np.arange(0, size, len(edges))[:, None]
        histogram = np.bincount(bins.ravel(), minlength=size).reshape(-1, len(edges))
        spread = rates.var(axis=1), rates.max(axis=1)
        return np.column_stack([histogram[:, 0] / len(n), *spread, histogram])

    def replicate(some: Floats) -> Floats:
        alpha, beta = np.exp(some).T[:, :, None]
        return summary(rng.binomial(n, rng.beta(alpha, beta, (len(some), len(n)))))

    parts = np.array_split(shapes, min(1 + replicates * len(n) // _AT_ONCE, replicates))
    real, simulated = summary(k[None])[0], np.vstack([replicate(some) for some in parts])
    tails = np.minimum((simulated <= real).sum(axis=0), (simulated >= real).sum(axis=0))
    predictive = np.minimum(2 * (tails[:3] + 1) / (replicates + 1), 1)
    checks = dict(zip(("unbroken", "variance", "largest"), predictive.tolist(), strict=True))

    starts = _merged(np.median(simulated[:, 3:], axis=0))
    observed = np.add.reduceat(real[3:], starts).astype(np.int64)
    histograms = np.add.reduceat(simulated[:, 3:], starts, axis=1)
    expected = histograms.mean(axis=0)
    if len(starts) > 3:  # the total and two parameters use up three degrees of freedom
        statistic = ((observed - expected) ** 2 / expected).sum()
        checks["chi_square"] = float(chdtrc(len(starts) - 3, statistic))
    fisher = -2 * np.log(np.clip(list(checks.values()), 1e-300, 1)).sum()
    low, high = np.quantile(histograms, [0.025, 0.975], axis=0)
    combined = float(chdtrc(2 * len(checks), fisher))
    return Goodness(checks, combined, edges[starts], observed, expected, low, high)


def _merged(expected: Floats) -> Ints:
    """Where to start bins so that each expects at least five behaviours."""
    starts, held = [0], 0.0
    for index, amount in enumerate(expected):
        if held >= 5 and expected[index:].sum() >= 5:
            starts.append(index)
            held = 0.0
        held += amount
    return np.array(starts)
