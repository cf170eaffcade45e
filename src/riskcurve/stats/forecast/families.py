"""The candidate distributions of per-attempt success rates, as masses on one grid.

Every family is laid out over a spread and a location, with one prior for all. They are built once
and shared by every cell. docs/methods/forecast.md says which data informed the constants.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import special

from riskcurve.stats.types import Bools, Floats

STEP = 0.25
#: Logits of the rates. The first node stands for every rate below it, and is taken to be zero.
LOGITS = np.arange(-29, 10 + STEP / 2, STEP)
RATES = np.r_[0, special.expit(LOGITS[1:])]
LOG_MISS = np.log1p(-RATES)
#: Past this, rates that the grid takes to be zero would start to count.
MOST_ATTEMPTS = 10**12

#: Chances in single precision, times SCALE, which keeps the product of any two from being
#: subnormal and so very slow. Those below `_SMALLEST` are zero.
Singles = NDArray[np.float32]
SCALE = 2.0**60
_SMALLEST = 1e-36

_SPREADS = np.geomspace(0.2, 10, 22)  # standard deviations of the logit
_MEAN_LOGITS = (-21, 6)  # the range of the mean rate
_ALIKE = 0.4  # the prior chance that all of a hard hump has one rate
_SKEWED_SHAPE = 4.0  # a log-gamma whose left tail lies between the normal's and the Beta's


@dataclass(frozen=True)
class Family:
    """One row per member."""

    masses: Floats
    log_prior: Floats
    uniform: Bools  # whether the member gives all behaviours nearly the same rate

    @cached_property
    def by_node(self) -> Singles:
        """The masses, with one column per member."""
        return single(self.masses.T)


def single(chances: Floats) -> Singles:
    """Chances of at most 1 as `Singles`, in rows."""
    scaled = np.multiply(chances, SCALE, out=np.empty(chances.shape, np.float32))
    scaled[scaled < _SMALLEST * SCALE] = 0
    return scaled


def break_chance(ns: Floats) -> Floats:
    """1 − (1 − θ)^N, with a row for each rate of the grid and a column for each N."""
    return np.asarray(-np.expm1(np.outer(LOG_MISS, ns)))


@cache
def logit_normal() -> Family:
    """Logit θ is normal."""
    return _shifted(special.ndtr(_standard_edges()))


@cache
def hard_hump() -> Family:
    """The logit-normal, for the hard behaviours of two humps, which may well share one rate."""
    normal = logit_normal()
    prior = np.exp(normal.log_prior)
    alike = prior * normal.uniform / (prior @ normal.uniform)
    return replace(normal, log_prior=np.log((1 - _ALIKE) * prior + _ALIKE * alike))


@cache
def skewed() -> Family:
    """Logit θ is a log-gamma, which leans toward low rates."""
    spread, centre = np.sqrt(special.polygamma(1, _SKEWED_SHAPE)), special.digamma(_SKEWED_SHAPE)
    logs = np.minimum(_standard_edges() * spread + centre, 50)
    return _shifted(special.gammainc(_SKEWED_SHAPE, np.exp(logs)))


@cache
def beta() -> Family:
    """θ is Beta, as the paper assumes."""
    alphas = np.geomspace(25, 0.03, len(_SPREADS))
    a = alphas[:, None, None]
    b = a * np.exp(-np.arange(*_MEAN_LOGITS, STEP))[:, None]
    below = special.betainc(a, b, special.expit(LOGITS[0] + STEP / 2))
    above = special.betainc(b, a, special.expit(STEP / 2 - LOGITS[-1]))
    inner = special.softmax(a * np.log(RATES[1:-1]) + b * LOG_MISS[1:-1], axis=-1)
    masses = np.concatenate([below, inner * np.maximum(1 - below - above, 0), above], axis=-1)
    # Centred on α = 0.4, and wide enough for the paper's fitted 0.15 to 1.44.
    return _with_prior(masses, np.sqrt(special.polygamma(1, alphas)), usual=2.7, scale=0.8)


def _standard_edges() -> Floats:
    """Every distance from a location to a bin's edge, in units of each spread."""
    reach = len(LOGITS)
    return (np.arange(-reach, reach) + 0.5) * STEP / _SPREADS[:, None]


def _shifted(cumulative: Floats) -> Family:
    """The family made by sliding one shape per spread along the grid."""
    windows = sliding_window_view(cumulative, len(LOGITS) - 1, axis=1)[:, ::-1]
    return _with_prior(
        np.diff(windows, prepend=0, append=1).clip(0), _SPREADS, usual=2.4, scale=0.5
    )


def _with_prior(masses: Floats, spreads: Floats, usual: float, scale: float) -> Family:
    """Give a prior to masses indexed by spread, location and rate."""
    mean = special.logit((masses @ RATES).clip(1e-30))
    log_spread = np.log(spreads)
    # Three quarters on a t distribution around the spreads seen in real runs; the rest is flat.
    t4 = 0.375 / scale * (1 + (np.log(spreads / usual) / scale) ** 2 / 4) ** -2.5
    by_spread = (0.75 * t4 + 0.25 / np.ptp(log_spread)) * np.gradient(log_spread)
    # Beta(0.35, 0.35) on the mean rate: a little more weight on the extremes than Jeffreys gives.
    by_mean = (special.expit(mean) * special.expit(-mean)) ** 0.35 * np.gradient(mean, axis=1)
    prior = by_spread[:, None] * by_mean
    kept = (prior > 0) & (mean >= _MEAN_LOGITS[0]) & (mean <= _MEAN_LOGITS[1])
    masses = masses[kept]
    masses[masses < 1e-100] = 0  # products of such numbers are subnormal, and very slow
    return Family(masses, np.log(prior[kept] / prior[kept].sum()), np.nonzero(kept)[0] == 0)
