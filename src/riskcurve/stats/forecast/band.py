"""A curve of risk against attempts, with its interval."""

from collections.abc import Callable, Sequence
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


def ended(curve: Curve, end: float) -> Curve:
    """The curve as far as `end`. Past it only the lower limit stands, since risk never falls."""

    def within(ns: Floats) -> Band:
        value, low, high = curve(np.minimum(ns, end))
        return Band(np.where(ns <= end, value, np.nan), low, np.where(ns <= end, high, np.nan))

    return curve if end >= MOST_ATTEMPTS else within


def no_lower_than(curve: Curve, others: Sequence[Curve]) -> Curve:
    """The curve, lifted wherever the value or the lower limit of another is above its own."""

    def lifted(ns: Floats) -> Band:
        values, lows, _ = np.fmax.reduce([other(ns) for other in others])
        value, low, high = curve(ns)
        value = np.maximum(value, np.nan_to_num(values))
        return Band(value, np.fmax(low, lows), np.maximum(high, value))

    return lifted


def raised(curve: Curve, seen: Curve, modelled: Curve) -> Curve:
    """The curve, with its value and upper limit raised by as much as `seen` exceeds `modelled`."""

    def higher(ns: Floats) -> Band:
        value, low, high = curve(ns)
        gap = (seen(ns).value - modelled(ns).value).clip(0)
        return Band(np.minimum(value + gap, 1), low, np.minimum(high + gap, 1))

    return higher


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
