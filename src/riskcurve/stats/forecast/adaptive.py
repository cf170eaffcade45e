"""The observed curve of an adaptive attack, which says nothing past its budget."""

import numpy as np

from riskcurve.stats.forecast.band import Band, Curve
from riskcurve.stats.proportion import clopper_pearson
from riskcurve.stats.types import Bools, Floats, Ints


def adaptive(
    length: Ints, broken: Bools, budget: int, units: int, level: float, batch: Ints | int = 1
) -> Curve:
    """The share of trials broken within N steps, where a trial's `length` ends at its success.

    The value is Kaplan and Meier's. A trial that was cut short counts as held in the lower limit
    and as broken in the upper. `units` is the number of independent trials or behaviours.
    A success may have come at any of its last `batch` steps, which the upper limit allows for.
    """
    falls, held = np.sort(length[broken]), np.sort(length - broken * batch)
    steps, fallen = np.unique(falls, return_counts=True)
    going = len(length) - np.searchsorted(np.sort(length), steps)
    risk = np.r_[0, 1 - np.cumprod(1 - fallen / going)].round(12)

    def curve(ns: Floats) -> Band:
        within = np.minimum(ns, budget)
        surely = np.searchsorted(falls, ns, "right") / len(length)
        perhaps = np.searchsorted(held, within) / len(length)
        low = clopper_pearson(surely * units, units, level)[0]
        high = clopper_pearson(perhaps * units, units, level)[1]
        value, known = risk[np.searchsorted(steps, within, "right")], ns <= budget
        return Band(np.where(known, value, np.nan), low, np.where(known, high, np.nan))

    return curve
