"""Risk against cost at any budget, for independent attempts with known success rates."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from riskcurve.stats.cost.cost_curve import Curves, first_reaching
from riskcurve.stats.types import Bools, Floats

#: Twenty-four to a decade, so every power of ten is among them.
BUDGETS = np.unique(np.logspace(0, 9, 217).round().astype(np.int64))

# Rates are shared out between these, so that the work does not grow with the number of behaviours.
# The smallest stands for zero: it gives one chance in a million within the horizon.
_LOG_RATES = np.linspace(np.log(1e-15), 0, 700)
_BLOCK = 200_000  # rates at a time, which bounds the memory


@dataclass(frozen=True)
class Spending:
    """Curves over the first `budgets` of BUDGETS, for each row of `theta`: draws by behaviours.

    Within a budget b, a behaviour falls with probability 1 - (1 - theta)^b, and is tried
    (1 - (1 - theta)^b) / theta times on average.
    """

    theta: Floats
    budgets: int = len(BUDGETS)

    def risk(self) -> Floats:
        """The share of behaviours that fall."""
        return self._mean(_falls(), np.ones(self.theta.shape[1])).clip(0, 1)

    def cost(self, attempt_cost: Floats, setup_cost: float = 0) -> Floats:
        """The mean cost, given each behaviour's cost per attempt."""
        return self._mean(_tries(), attempt_cost) + setup_cost

    def _mean(self, by_rate: Floats, weights: Floats) -> Floats:
        blocks = np.array_split(self.theta, min(1 + self.theta.size // _BLOCK, len(self.theta)))
        parts = (_shares(block, weights) for block in blocks)
        # Made with each budget's draws side by side in memory, where they are quickest to sort.
        return np.hstack([by_rate[used, : self.budgets].T @ shares.T for used, shares in parts]).T


def reach(curves: Curves, tau: float, *, whole_attempts: bool) -> tuple[Floats, Floats]:
    """The budget and the cost at which each curve reaches `tau`: infinite if it does not."""
    budgets, curves = np.r_[0, BUDGETS], curves.from_origin()
    row, column = np.arange(len(curves.risk)), first_reaching(curves, tau)
    before = np.maximum(column - 1, 0)
    rise = np.where(column > 0, curves.risk[row, column] - curves.risk[row, before], 1)
    width = budgets[column] - budgets[before]
    steps = np.clip((tau - curves.risk[row, before]) / rise, 0, 1) * width
    if whole_attempts:
        steps = np.ceil(steps)
    start = curves.cost[row, before]
    cost = start + steps / width * (curves.cost[row, column] - start)
    return np.where(column > 0, budgets[before] + steps, np.inf), np.where(column > 0, cost, np.inf)


@cache
def _falls() -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(-np.expm1(np.outer(np.log1p(-np.exp(_LOG_RATES)), BUDGETS)))


@cache
def _tries() -> Floats:
    return np.asarray(_falls() / np.exp(_LOG_RATES)[:, None])


def _shares(theta: Floats, weights: Floats) -> tuple[Bools, Floats]:
    """The rates of the grid in use, and each row's mean weight at them, split between two."""
    last = len(_LOG_RATES) - 1
    log_rate = np.log(theta.clip(np.exp(_LOG_RATES[0]), 1))
    place = ((1 - log_rate / _LOG_RATES[0]) * last).clip(0, last)
    below = np.minimum(place.astype(np.int64), last - 1)
    used = np.bincount(below.ravel(), minlength=last + 1) > 0
    used[1:] |= used[:-1].copy()
    size, upper = int(used.sum()), (place - below) * weights
    index = ((used.cumsum() - 1)[below] + size * np.arange(len(theta))[:, None]).ravel()
    total = np.bincount(index, (weights - upper).ravel(), size * len(theta))
    total += np.bincount(index + 1, upper.ravel(), size * len(theta))
    return used, total.reshape(-1, size) / theta.shape[1]
