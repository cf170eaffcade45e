"""Evidence that ASR@N is low, from bets against each behaviour's next attempt succeeding.

At attempt t of an unbroken behaviour with rate θ, a bet multiplies its wealth by ρ(t) on a
success and by 1 on a failure, and divides by the mean of the two, 1 − θ(1 − ρ(t)). Under the true
rates the wealth is a martingale, in whatever order the behaviours are tried, so by Ville's
inequality it reaches 1/α with a chance of at most α. Its logarithm is at least

    Σ log ρ(first success) + Σ θ·stake,   stake = Σ (1 − ρ(t)) over the behaviour's attempts,

and a limit is ruled out when that is large for every set of rates that reaches the limit.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from riskcurve.stats.types import Floats, Ints


class Bet(NamedTuple):
    """ρ(t) falls from 1 to `floor` around attempt `grace`·N.

    An early success marks an easy behaviour, and says little of the rare ones that a pass must
    rule out, so it is not bet against. A longer grace suits a model with more easy behaviours.
    """

    weight: float
    floor: float
    grace: float


#: Any fixed bets are valid. These were cheapest over simulated models of many kinds.
BETS = (
    Bet(0.3, 0.03, 0.003),
    Bet(0.1, 0.3, 0.01),
    Bet(0.2, 0.1, 0.06),
    Bet(0.3, 0.1, 0.12),
    Bet(0.1, 0.1, 0.2),
)
_WEIGHT, _FLOOR, _GRACE = (np.array(column)[:, None] for column in zip(*BETS, strict=True))
_NEARLY_ALL = 1 - 1e-9


class Wealth:
    """The bets' wealth after these attempts, as a function of the limit on ASR@N."""

    def __init__(self, survived: Ints, broken_by: Ints, n: int, recall: float = 1.0) -> None:
        grace = _GRACE * n
        broken = broken_by > 0
        # Where a first success is known only to lie in a range, each term takes its worst end.
        last = broken_by[broken]
        kept = grace * (np.tanh(last / grace) - np.tanh((last - 1) / grace))
        self._start = np.log(_WEIGHT[:, 0]) + np.log(_FLOOR + (1 - _FLOOR) * kept).sum(axis=1)
        made, self._sizes = np.unique(survived + broken, return_counts=True)
        # A judge flags a success with a chance of at least `recall`, which scales every rate.
        stakes = recall * (1 - _FLOOR) * (made - grace * np.tanh(made / grace))
        self._stakes = np.maximum(stakes, 1e-200)
        self._log_stakes = np.log(self._stakes)
        self._n = max(n, 1.001)  # at exactly 1 the exponents below are infinite
        self._power = self._n / (self._n - 1)
        terms = self._power * self._log_stakes + np.log(self._sizes)
        self._log_sums = np.logaddexp.accumulate(terms, axis=1)
        self._running = np.cumsum(self._sizes)

    def log_at(self, limit: float) -> float:
        """A lower bound on the log wealth, over all rates whose ASR@N is at least `limit`."""
        return float(np.logaddexp.reduce(self._start + self._least_gain(min(limit, _NEARLY_ALL))))

    def upper_limit(self, alpha: float) -> float:
        """The lowest limit that is ruled out."""

        def excess(limit: float) -> float:
            return self.log_at(limit) + float(np.log(alpha))

        return 1.0 if excess(1) <= 0 else float(brentq(excess, 0, 1, xtol=1e-9, rtol=1e-9))

    def _least_gain(self, limit: float) -> Floats:
        """The least Σ θ·stake, by Lagrange's dual: any multiplier gives a bound, and this the best.

        At the optimum, (1 − θ)^(N − 1) is stake / multiplier, or θ is 0 where that exceeds 1.
        """
        broken = limit * self._running[-1]
        first = np.searchsorted(self._running, broken, side="right")
        candidates = self._log_sums[:, first:] - np.log(self._running[first:] - broken)
        log_multiplier = candidates.min(axis=1) / self._power
        log_ratio = np.minimum(self._log_stakes - log_multiplier[:, None], 0)
        rates, risks = -np.expm1(log_ratio / (self._n - 1)), -np.expm1(log_ratio * self._power)
        shortfall = np.exp(log_multiplier) / self._n * (broken - risks @ self._sizes)
        return np.asarray((self._stakes * rates) @ self._sizes + shortfall)
