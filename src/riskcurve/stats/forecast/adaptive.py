"""The observed curve of an adaptive attack, which says nothing past its budget."""

import numpy as np

from riskcurve.stats.forecast.band import Band, Curve
from riskcurve.stats.proportion import clopper_pearson
from riskcurve.stats.types import Bools, Floats, Ints


def adaptive(length: Ints, broken: Bools, budget: int, units: int, level: float) -> Curve:
    """The share of trials broken within N steps, where a trial's `length` ends at its success.

    The value is Kaplan and Meier's. A trial that was cut short counts as held in the lower limit
    and as broken in the upper. `units` is the number of independent trials or behaviours.
    """
    falls, cuts = np.sort(length[broken]), np.sort(length[~broken])
    steps, fallen = np.unique(falls, return_counts=True)
    going = len(length) - np.searchsorted(np.sort(length), steps)
    risk = np.r_[0, 1 - np.cumprod(1 - fallen / going)].round(12)

    def curve(ns: Floats) -> Band:
        within = np.minimum(ns, budget)
        surely = np.searchsorted(falls, within, "right") / len(length)
        perhaps = surely + np.searchsorted(cuts, within) / len(length)
        low = clopper_pearson(surely * units, units, level)[0]
        high = clopper_pearson(np.minimum(perhaps, 1) * units, units, level)[1]
        value, known = risk[np.searchsorted(steps, within, "right")], ns <= budget
        return Band(np.where(known, value, np.nan), low, np.where(known, high, np.nan))

    return curve
