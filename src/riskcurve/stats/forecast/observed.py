"""What fixed counts show directly, and the limits that hold whatever the rates are."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln

from riskcurve.stats.forecast.counts import Counts
from riskcurve.stats.proportion import clopper_pearson
from riskcurve.stats.types import Floats


def observed(counts: Counts, ns: Floats) -> Floats:
    """The mean of 1 − C(n − k, N) / C(n, N), in which N stops at each behaviour's own n.

    It is unbiased only for counts fixed beforehand, and N up to the smallest of them.
    """
    hit = 1 - all_fail(counts.successes, counts.failures, ns)
    return np.asarray((counts.weight @ hit / counts.behaviors).clip(0, 1))


def all_fail(successes: ArrayLike, failures: ArrayLike, ns: Floats) -> Floats:
    """The chance that N attempts, drawn without replacement, all fail: a row for each entry."""
    k, misses = np.asarray(successes)[:, None], np.asarray(failures)[:, None]
    some = np.maximum(k, 1)
    # As a ratio of Beta functions, which keeps its precision when n is in the millions.
    logs = betaln(misses + 1, some) - betaln(np.maximum(misses - ns, 0) + 1, some)
    return np.where(k == 0, 1.0, np.where(misses < ns, 0.0, np.exp(logs)))


def free_limits(counts: Counts, ns: Floats, level: float, fixed: bool) -> tuple[Floats, Floats]:
    """Confidence limits on ASR@N that assume no family of rates, under either scope."""
    size, broken = counts.behaviors, counts.successes > 0
    surely = counts.weight @ (broken[:, None] & (counts.attempts[:, None] <= ns))
    low = clopper_pearson(surely, size, level)[0]

    # Behaviours that survived m attempts bound S(m), and Jensen gives S(N) ≥ S(m)^(N/m).
    budgets = counts.attempts[~broken]
    survivors = np.cumsum(counts.weight[~broken][::-1])[::-1]
    survival = clopper_pearson(survivors, size, level)[0]
    exponent = np.maximum(ns / budgets[:, None], 1)
    high = 1 - (survival[:, None] ** exponent).max(axis=0, initial=0)
    if not fixed:
        return low, high

    n = counts.smallest
    reach = observed(counts, np.minimum(ns, n)) * size
    low = np.maximum(low, clopper_pearson(reach, size, level)[0])
    # The curve is concave, so it stays under its last slope. Two limits share the error rate.
    before, last = observed(counts, np.array([n - 1.0, n])) * size
    split = (1 + level) / 2
    slope = clopper_pearson(np.clip((last - before) * n, 0, size), size, split)[1] / n
    tangent = clopper_pearson(reach, size, split)[1] + np.maximum(ns - n, 0) * slope
    return low, np.minimum(high, tangent)
