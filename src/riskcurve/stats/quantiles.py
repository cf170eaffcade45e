"""Quantiles of many draws."""

import numpy as np

from riskcurve.stats.types import Floats


def in_order(draws: Floats) -> Floats:
    """Sorted along the first axis. One sort is several times quicker than `numpy.quantile`."""
    ordered = np.array(draws.T, order="C")
    ordered.sort()
    return ordered.T


def quantiles(draws: Floats, *shares: float) -> Floats:
    """`numpy.quantile` of each column of finite draws: one row for each share."""
    ordered = in_order(draws)
    below, part = np.divmod(np.multiply(shares, len(draws) - 1), 1)
    lower = ordered[below.astype(int)]
    upper = ordered[np.minimum(below + 1, len(draws) - 1).astype(int)]
    return np.asarray(lower + part[:, None] * (upper - lower))
