"""A test of whether attempts are listed in an order that has nothing to do with their results."""

import numpy as np
from scipy.special import betainc

from riskcurve.stats.forecast.observed import all_fail
from riskcurve.stats.types import Floats, Ints

_FALSE_ALARM = 1e-3


def looks_sorted(survived: Ints, successes: Ints, attempts: Ints, *, fixed: bool) -> bool:
    """Whether first successes come too late for their behaviours' counts, which hides risk.

    Unless the counts were `fixed`, a run may have stopped at a success, so that one is discounted.
    """
    counted = successes if fixed else successes - 1
    own_depths = survived[:, None].astype(float)
    return _too_small(all_fail(counted, attempts - successes, own_depths)[:, 0])


def looks_front_loaded(broken_by: Ints, successes: Ints, attempts: Ints) -> bool:
    """Whether first successes come too early for their counts, which overstates risk."""
    own_depths = np.minimum(broken_by, attempts)[:, None].astype(float)
    return _too_small(1 - all_fail(successes, attempts - successes, own_depths)[:, 0])


def _too_small(chances: Floats) -> bool:
    """Whether, for some i, the i-th smallest of these p-values is too small to be chance."""
    size = len(chances)
    rank = np.arange(1, size + 1)
    return bool(np.any(betainc(rank, size - rank + 1, np.sort(chances)) * size < _FALSE_ALARM))
