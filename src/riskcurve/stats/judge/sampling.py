"""Drawing rows with unequal chances, and the weights that make such draws stand for all rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riskcurve.stats.types import Bools, Floats, Ints


def spread(size: float, weights: Floats, room: Floats) -> Floats:
    """Chances that add up to `size`, in proportion to positive weights but each within its room."""
    found, is_open = np.zeros(len(weights)), room > 0
    while is_open.any():
        share = (size - found[~is_open].sum()) * weights[is_open] / weights[is_open].sum()
        found[is_open] = np.minimum(share, room[is_open])
        if (share <= room[is_open]).all():
            break
        is_open &= found < room
    return found


def draw_rows(chances: Floats, strata: Ints, rng: np.random.Generator) -> Ints:
    """Systematic sampling: each row has its chance, and each stratum its share to within one row.

    The rows come in random order, so the first few are a sample too.
    """
    order = np.lexsort((rng.random(len(chances)), strata))
    steps, size = chances[order].cumsum(), round(float(chances.sum()))
    hits = np.searchsorted(steps, np.arange(size) + rng.random(), side="right")
    return rng.permutation(order[np.unique(hits.clip(max=len(order) - 1))])


class SheetDraw(NamedTuple):
    """One sheet, or one batch of a queue. Both arrays run over the labelled rows."""

    #: The chance of being drawn and answered in this draw; 0 for rows that were not.
    chances: Floats
    earlier: Bools  # rows that had a label already, and so could not be drawn


def draw_weights(draws: Sequence[SheetDraw], strata: Ints, sizes: Ints) -> Floats:
    """How many rows each labelled row stands for, in strata with these numbers of rows.

    Each draw estimates any total without bias, however it depended on earlier labels: those count
    once, and its own by 1 / chance. Draws are averaged so that equal chances give equal weights.
    """
    weights = np.zeros(len(strata))
    for stratum, size in enumerate(sizes):
        inside = strata == stratum
        for chances, earlier in draws:
            drawn = inside & (chances > 0)
            left, taken = size - (inside & earlier).sum(), drawn.sum()
            share = taken / (max(left, 1) * max(left - taken, 1e-6))
            weights[drawn] += share / chances[drawn]
            weights[inside & earlier] += share
        if not weights[inside].any():  # no draw had any left to take
            weights[inside] = inside.sum() == size
        if weights[inside].any():
            weights[inside] *= size / weights[inside].sum()
    return weights
