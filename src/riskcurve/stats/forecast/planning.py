"""How precise a forecast would be, for one way of splitting a budget."""

import numpy as np

from riskcurve.stats.forecast.beta_binomial import fit, identifiable
from riskcurve.stats.forecast.counts import Counts
from riskcurve.stats.forecast.families import RATES, break_chance
from riskcurve.stats.forecast.robust import robust
from riskcurve.stats.types import Floats


def rehearse(worlds: Floats, behaviors: int, attempts: int, n: int, level: float) -> Floats:
    """Run the study once in each world, a distribution of rates, and forecast the population.

    Returns a row per world: the forecast's error, its interval's width, and the standard error of
    the paper's α as a share of α (infinite where the fit has none).
    """
    rng, ns = np.random.default_rng(0), np.array([float(n)])
    rows = []
    for world in worlds:
        rates = np.repeat(RATES, rng.multinomial(behaviors, world / world.sum()))
        counts = Counts.of(rng.binomial(attempts, rates), attempts)
        band = robust(counts, level, "population", fixed=True)(ns)
        error = band.value - world @ break_chance(ns)
        rows.append([abs(error[0]), (band.high - band.low)[0], _alpha_error(counts)])
    return np.array(rows)


def _alpha_error(counts: Counts) -> float:
    if not identifiable(counts):
        return np.inf
    found = fit(counts)
    return float(np.nan_to_num(found.errors[0] / found.alpha, nan=np.inf))
