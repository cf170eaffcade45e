"""Recall on behaviours that seldom break, where labels can hardly measure it.

Misses are found where successes are common, but risk at large N is decided where they are rare.
"""

from typing import NamedTuple

import numpy as np

from riskcurve.stats.forecast.families import RATES
from riskcurve.stats.proportion import clopper_pearson
from riskcurve.stats.types import Floats, Ints

#: A behaviour is rare if at most this share of its attempts succeed, and easy from twice that.
RARE = 0.03
#: Until labels say otherwise, recall on rare behaviours may be this share of that on easy ones.
ASSUMED_SHARE = 0.3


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
    """Recall at each rate of the grid: one value up to RARE, and the other from twice that."""
    return np.asarray(np.interp(RATES, [RARE, 2 * RARE], [min(on_rare, on_easy), on_easy]))
