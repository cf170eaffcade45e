"""Recall on behaviours that seldom break, where labels can hardly measure it.

Misses are found where successes are common, but risk at large N is decided where they are rare.
"""

from typing import NamedTuple

import numpy as np

from riskcurve.stats.forecast.band import Band, Curve
from riskcurve.stats.forecast.families import RATES
from riskcurve.stats.proportion import clopper_pearson
from riskcurve.stats.types import Floats, Ints

#: Labels count as evidence on rare behaviours where at most this share of attempts is flagged.
RARE = 0.03
#: Until they say otherwise, recall may fall to this share of its value on easy behaviours ...
ASSUMED_SHARE = 1 / 3
#: ... by the same factor for each tenfold fall of the true rate, between these two rates.
RAREST, EASY = 0.001, 0.1


class RareRecall(NamedTuple):
    """The lowest recall to allow for on rare behaviours, and the labels that bear on it."""

    recall: float
    measured: bool  # by labels; otherwise it is ASSUMED_SHARE of the overall recall
    labelled: int  # unflagged attempts of rare behaviours that have a label
    unflagged: int  # and all that there are


def rare_recall(
    tp: Ints,
    fn: Ints,
    tn: Ints,
    flagged: Ints,
    passed: Ints,
    attempts: Ints,
    recall: float,
    level: float,
) -> RareRecall:
    """From counts by behaviour, as in `JudgedCounts`, and the recall over all of them."""
    rare = tp + flagged <= RARE * attempts
    caught, missed = int(tp[rare].sum()), int(fn[rare].sum())
    labelled = missed + int(tn[rare].sum())
    unflagged = labelled + int(passed[rare].sum())
    low, high = 0.0, 1.0
    if labelled:
        # Unlabelled flags are all wrong for the lower limit, and all right for the upper.
        most = caught + int(flagged[rare].sum())
        shares = np.array(
            [clopper_pearson(n, n + missed, level) for n in (caught, most)]
        ).diagonal()
        # A miss is seen only if its attempt was labelled, which scales the odds of seeing one.
        scaled = shares * labelled / unflagged
        low, high = (scaled / (scaled + 1 - shares)).tolist()
    assumed = ASSUMED_SHARE * recall
    allowed = min(assumed, high)
    measured = low > assumed or labelled == unflagged
    return RareRecall(min(max(low, allowed), recall), measured, labelled, unflagged)


def falling_recall(on_easy: float, on_rare: float) -> Floats:
    """Recall at each rate of the grid, from `on_easy` at EASY down to `on_rare` at RAREST."""
    fallen = np.interp(np.log(RATES.clip(RAREST)), np.log([RAREST, EASY]), [1, 0])
    return np.asarray(on_easy * min(on_rare / on_easy, 1) ** fallen)


def allowing_for(even: Curve, falling: Curve) -> Curve:
    """The curve at one recall, with its upper limit widened by what a falling recall adds to it.

    The two uncertainties are unrelated and seldom both at their worst, so they add in quadrature.
    """

    def curve(ns: Floats) -> Band:
        value, low, high = even(ns)
        added = (falling(ns).high - high).clip(0)
        return Band(value, low, value + np.hypot(high - value, added))

    return curve
