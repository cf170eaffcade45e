"""A test of whether attempts are listed in an order that has nothing to do with their results."""

import numpy as np
from scipy.special import betainc, gammaln

from riskcurve.stats.types import Floats, Ints

_FALSE_ALARM = 1e-3


def looks_sorted(survived: Ints, successes: Ints, attempts: Ints, *, fixed: bool) -> bool:
    """Whether first successes come too late for their behaviours' counts, which hides risk.

    Unless the counts were `fixed`, a run may have stopped at a success, so that one is discounted.
    """
    spare = 0 if fixed else 1
    return _too_small(_none_within(survived, successes - spare, attempts - spare))


def _none_within(depth: Ints, successes: Ints, attempts: Ints) -> Floats:
    """The chance that a random order has no success in its first `depth` attempts."""
    failures = attempts - successes
    log = gammaln(failures + 1) - gammaln(failures - depth + 1)
    log -= gammaln(attempts + 1) - gammaln(attempts - depth + 1)
    return np.asarray(np.exp(np.minimum(log, 0)))


def _too_small(chances: Floats) -> bool:
    """Whether, for some i, the i-th smallest of these p-values is too small to be chance."""
    size = len(chances)
    rank = np.arange(1, size + 1)
    return bool(np.any(betainc(rank, size - rank + 1, np.sort(chances)) * size < _FALSE_ALARM))
