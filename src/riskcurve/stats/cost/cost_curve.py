"""Risk against cost, and its summaries (Ehghaghi et al., arXiv 2606.11409, section 2.3)."""

from dataclasses import dataclass
from math import ceil, floor

import numpy as np
from scipy.special import stdtrit

from riskcurve.stats.quantiles import in_order
from riskcurve.stats.types import Floats, Ints

# A mean of seeds' risks that is exactly tau on paper may be one rounding below it.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Curves:
    """One curve a row, one budget a column: the share of trials broken, and their mean cost."""

    risk: Floats
    cost: Floats

    def from_origin(self) -> "Curves":
        """The curves with the point of no cost and no risk put first."""
        before = ((0, 0), (1, 0))
        return Curves(np.pad(self.risk, before), np.pad(self.cost, before))


def first_reaching(curves: Curves, tau: float) -> Ints:
    """The column at which each curve reaches `tau`, or -1."""
    reached = curves.risk >= tau * (1 - _ROUNDING)
    return np.where(reached.any(axis=1), reached.argmax(axis=1), -1)


def cost_at(curves: Curves, tau: float, *, interpolate: bool) -> Floats:
    """C@tau of each curve: infinite if it never reaches `tau`."""
    row, column = np.arange(len(curves.risk)), first_reaching(curves, tau)
    cost = curves.cost[row, column]
    if interpolate:
        risk = curves.risk[row, column]
        risk_before, cost_before = (_before(part, column) for part in (curves.risk, curves.cost))
        rise = np.where(column >= 0, risk - risk_before, 1)
        cost = cost - np.clip((risk - tau) / rise, 0, 1) * (cost - cost_before)
    return np.where(column >= 0, cost, np.inf)


def _before(values: Floats, column: Ints) -> Floats:
    """Each row's value in the column before its own, which is the origin for the first."""
    return np.where(column > 0, values[np.arange(len(values)), column - 1], 0)


def area(curves: Curves) -> Floats:
    """CAURC: the trapezoid of risk over cost."""
    return np.asarray(np.trapezoid(curves.risk, curves.cost, axis=1))


def risk_at(curves: Curves, spend: float) -> Floats:
    """Each curve's risk at a cost: linear from the origin, and flat past the last point."""
    row, paid = np.arange(len(curves.risk)), np.count_nonzero(curves.cost <= spend, axis=1)
    following = np.minimum(paid, curves.cost.shape[1] - 1)
    risk, cost = _before(curves.risk, paid), _before(curves.cost, paid)
    width = np.where(following == paid, curves.cost[row, following] - cost, np.inf)
    return np.asarray(risk + (curves.risk[row, following] - risk) * (spend - cost) / width)


def t_interval(values: Floats, level: float) -> tuple[Floats, Floats]:
    """Student's interval for the mean over the first axis, which has two or more entries."""
    count = len(values)
    half = stdtrit(count - 1, (1 + level) / 2) * values.std(axis=0, ddof=1) / np.sqrt(count)
    return values.mean(axis=0) - half, values.mean(axis=0) + half


def t_band(curves: Curves, level: float) -> Curves:
    """Student's limits at each budget, as a risky cheap curve and then a safe dear one."""
    (low, high), costs = t_interval(curves.risk, level), t_interval(curves.cost, level)
    return Curves(np.array([high, low]), np.array(costs).clip(0))


def outer_interval(lows: Floats, highs: Floats, level: float) -> tuple[Floats, Floats]:
    """The lower tail of `lows` and upper tail of `highs`, over the first axis. Infinity is kept."""
    return _tails(in_order(lows), in_order(highs), level)


def median_and_interval(draws: Floats, level: float) -> tuple[Floats, Floats, Floats]:
    """Over the first axis."""
    ordered = in_order(draws)
    middle = ordered[(len(draws) - 1) // 2] + ordered[len(draws) // 2]
    return middle / 2, *_tails(ordered, ordered, level)


def _tails(lows: Floats, highs: Floats, level: float) -> tuple[Floats, Floats]:
    tail = (1 - level) / 2
    return lows[floor(tail * (len(lows) - 1))], highs[ceil((1 - tail) * (len(highs) - 1))]
