"""Risk against cost at any budget, for independent attempts with known success rates."""

import numpy as np

from riskcurve.stats.cost.cost_curve import Curves, first_reaching
from riskcurve.stats.types import Floats

#: Twenty-four to a decade, so every power of ten is among them.
BUDGETS = np.unique(np.logspace(0, 9, 217).round().astype(np.int64))

# Rates are shared out between these, so that the work does not grow with the number of behaviours.
# The smallest stands for zero: it gives one chance in a million within the horizon.
_LOG_RATES = np.linspace(np.log(1e-15), 0, 700)
_BLOCK = 50_000  # rates at a time, which bounds the memory


def expected_curves(theta: Floats, attempt_cost: Floats, setup_cost: float = 0) -> Curves:
    """A curve over `BUDGETS` for each row of `theta`, whose columns are behaviours.

    Within a budget b, a behaviour falls with probability 1 - (1 - theta)^b, and is tried
    (1 - (1 - theta)^b) / theta times on average.
    """
    rates = np.exp(_LOG_RATES)[:, None]
    with np.errstate(divide="ignore"):
        falls = -np.expm1(BUDGETS * np.log1p(-rates))
    blocks = np.array_split(theta, min(1 + theta.size // _BLOCK, len(theta)))
    risk = np.vstack([_shares(block, np.ones(theta.shape[1])) for block in blocks]) @ falls
    cost = np.vstack([_shares(block, attempt_cost) for block in blocks]) @ (falls / rates)
    return Curves(risk.clip(0, 1), cost + setup_cost)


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


def _shares(theta: Floats, weights: Floats) -> Floats:
    """Each row's mean weight at each rate of the grid, split between the two nearest."""
    size = len(_LOG_RATES)
    log_rate = np.log(theta.clip(np.exp(_LOG_RATES[0]), 1))
    place = ((1 - log_rate / _LOG_RATES[0]) * (size - 1)).clip(0, size - 1)
    below = np.minimum(place.astype(np.int64), size - 2)
    upper = (place - below) * weights
    index = (below + size * np.arange(len(theta))[:, None]).ravel()
    total = np.bincount(index, (weights - upper).ravel(), size * len(theta))
    total += np.bincount(index + 1, upper.ravel(), size * len(theta))
    return np.asarray(total.reshape(-1, size) / theta.shape[1])
