"""A curve of risk against attempts, with its interval."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from riskcurve.stats.forecast.families import MOST_ATTEMPTS
from riskcurve.stats.types import Floats


class Band(NamedTuple):
    """ASR at each N. NaN marks what a method cannot say, and never leaves the analysis layer."""

    value: Floats
    low: Floats
    high: Floats

    @classmethod
    def bare(cls, value: Floats) -> "Band":
        """Values with no interval."""
        return cls(value, np.full_like(value, np.nan), np.full_like(value, np.nan))


Curve = Callable[[Floats], Band]


def attempts_to_reach(curve: Curve, tau: float) -> Floats:
    """The smallest N at which the value, the upper limit and the lower limit each reach τ.

    Those are the estimate, its lower end and its upper end. Infinite where τ is never reached.
    """
    below, above = np.zeros(3), np.full(3, float(MOST_ATTEMPTS))

    def at(ns: Floats) -> Floats:
        band = curve(ns)
        return np.array([band.value[0], band.high[1], band.low[2]])

    last = at(above)
    while (above - below > 1).any():
        middle = np.ceil((below + above) / 2)
        # Where the curve has ended, as an adaptive attack's does, look earlier.
        short = at(middle) < tau
        below, above = np.where(short, middle, below), np.where(short, above, middle)
    return np.where(at(above) >= tau, above, np.where(np.isnan(last), np.nan, np.inf))
