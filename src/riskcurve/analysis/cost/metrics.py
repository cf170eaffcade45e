"""The summaries of one curve of risk against cost, each with the interval that suits it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np

from riskcurve.analysis.cost.result import CostAt, CurvePoint, Kind, RiskAt
from riskcurve.analysis.risk.curve import Recall
from riskcurve.analysis.risk.outcomes import Excluded
from riskcurve.core.options import Convention, Unit
from riskcurve.core.prices import Prices
from riskcurve.core.values import Estimate
from riskcurve.stats.cost import cost_curve, extension
from riskcurve.stats.cost.cost_curve import Curves, outer_interval, t_interval
from riskcurve.stats.cost.trials import Averages, Resamples, Trials
from riskcurve.stats.types import Floats

UNKNOWN = "unknown cost"
UNREACHED = "not reached"
_OPEN_ENDED = "the upper end is unbounded"


@dataclass(frozen=True)
class CostSettings:
    """How to count a cost."""

    unit: Unit = "tflops"
    prices: Prices = field(default_factory=dict)
    without: tuple[str, ...] = ()
    convention: Convention = "paper"
    level: float = 0.95
    resample: bool = False  # resample behaviours even where there are seeds for a t interval
    excluded: Excluded = "ignore"
    corrected: bool = True  # use a cell's labels
    recall: Mapping[str, Recall] = field(default_factory=dict)  # by the cell's name


@dataclass(frozen=True, eq=False)
class Meter:
    """Reads a measured curve, and past its end the forecast, where the cell has them."""

    settings: CostSettings
    sample: Trials | Averages | None
    forecast: Callable[[], Curves] | None = None  # three rows: the estimate, most risk, least risk
    corrected: bool = False  # the forecast is of true verdicts, and replaces the measured curve
    known: bool = True  # false: the costs in `sample` and `forecast` mean nothing
    ends_with_list: bool = False  # the forecast stops where a list of prompts does

    @property
    def seeds(self) -> int:
        """How many whole repeats of the run there are."""
        return len(self.sample.by_seed.risk) if self.sample else 1

    def curve(self) -> tuple[CurvePoint, ...]:
        """The measured points."""
        if self.sample is None:
            return ()
        risky, safe = self._resamples
        low, high = outer_interval(safe.risk, risky.risk, self.settings.level)
        pooled = self.sample.pooled
        return self._points(self.sample.budgets, pooled.risk[0], low, high, pooled.cost[0])

    def extension(self, tau: float) -> tuple[CurvePoint, ...]:
        """The forecast's points, far enough to reach `tau` where it is likely to."""
        if self.forecast is None or not self.known:
            return ()
        measured = int(self.sample.budgets[-1]) if self.sample else 0
        needed = self.attempts_for(tau)
        end = max(10 * measured, 100, 1.5 * needed if np.isfinite(needed) else 100 * measured)
        budgets = extension.BUDGETS[: self._outlook.risk.shape[1]]
        keep = np.flatnonzero((budgets > (0 if self.corrected else measured)) & (budgets <= end))[
            ::2
        ]
        (risk, high, low), cost = self._outlook.risk[:, keep], self._outlook.cost[0, keep]
        if self.sample and not self.corrected:
            end_risk, end_cost = self.sample.pooled.risk[0, -1], self.sample.pooled.cost[0, -1]
            risk, cost = np.maximum(risk, end_risk), np.maximum(cost, end_cost)
        return self._points(budgets[keep], risk, low, high, cost)

    def caurc(self) -> Estimate:
        """The area under the measured curve."""
        return self._summary(self._area)

    def ae(self) -> Estimate:
        """The measured curve's average efficiency."""
        if self.known and self.sample and not self.sample.by_seed.cost[:, -1].all():
            return Estimate(None, reason="nothing was spent")
        if self._authors:
            return self._summary(lambda curves: curves.risk[:, -1] / curves.cost[:, -1])
        return self._summary(lambda curves: self._area(curves) / curves.cost[:, -1])

    def cost_at(self, tau: float) -> CostAt:
        """C@tau: measured if the run got there, and otherwise forecast if it can be."""
        unreached = None
        if self.sample:
            unreached = float(np.isinf(self._cost_at(self.sample.by_seed, tau)).mean())
        kind: Kind = "observed"
        if not self.known:
            found = Estimate(None, reason=UNKNOWN)
        elif self._forecasts(tau):
            found, kind = self._forecast_cost(tau), self._forecast_kind
        elif self.sample:
            found = self._measured_cost(self.sample, tau)
        else:
            found = Estimate(None, reason="no trials")
        return CostAt(**vars(found), tau=tau, kind=kind, unreached_share=unreached)

    def cost_draws(self, tau: float) -> tuple[Floats, Floats]:
        """Draws of the least and the most that C@tau could be. A forecast gives just its limits."""
        if self._forecasts(tau):
            return self._forecast_limits(tau)
        risky, safe = self._resamples
        # A curve that falls short has still spent something, and reaching tau takes more.
        least = np.minimum(self._cost_at(risky, tau), risky.cost[:, -1])
        most = self._cost_at(safe, tau)
        if self.forecast and np.isinf(most).any():
            beyond = np.maximum(self._forecast_limits(tau)[1], safe.cost[:, -1])
            most = np.where(np.isinf(most), beyond, most)
        return np.minimum(least, most), np.maximum(least, most)

    def attempts_for(self, tau: float) -> float:
        """The forecast budget at which risk reaches `tau`."""
        return float(extension.reach(self._outlook, tau, whole_attempts=True)[0][0])

    def risk_at(self, spend: float) -> RiskAt:
        """The risk at a mean cost per behaviour."""
        kind: Kind = "observed"
        if not self.known:
            found = Estimate(None, reason=UNKNOWN)
        elif self.sample and not self.corrected and self._covers(self.sample.pooled, spend):
            found = self._measured_risk(self.sample, spend)
        elif self.forecast and not (self.ends_with_list and spend > self._outlook.cost[0, -1]):
            risks, kind = cost_curve.risk_at(self._outlook, spend), self._forecast_kind
            floor = self.sample.pooled.risk[0, -1] if self.sample and not self.corrected else 0
            found = self._between(max(risks[0], floor), risks[2:], risks[1:2])
        else:
            low = self.curve()[-1].low if self.sample else None
            found = Estimate(None, low, reason="not measured")
        return RiskAt(**vars(found), spend=spend, kind=kind)

    @property
    def _authors(self) -> bool:
        return self.settings.convention == "authors"

    @property
    def _forecast_kind(self) -> Kind:
        return "corrected" if self.corrected else "forecast"

    @cached_property
    def _resamples(self) -> Resamples:
        assert self.sample is not None
        return self.sample.resample()

    @cached_property
    def _outlook(self) -> Curves:
        assert self.forecast is not None
        return self.forecast()

    def _cost_at(self, curves: Curves, tau: float) -> Floats:
        return cost_curve.cost_at(curves, tau, interpolate=self._authors)

    def _area(self, curves: Curves) -> Floats:
        return cost_curve.area(curves.from_origin() if self._authors else curves)

    def _covers(self, curves: Curves, spend: float) -> bool:
        """Whether every curve gives a risk at this spend. The authors' stay flat for ever."""
        return self._authors or bool(
            ((curves.cost[:, -1] >= spend) | (curves.risk[:, -1] == 1)).all()
        )

    def _forecasts(self, tau: float) -> bool:
        if self.forecast is None or self.sample is None or self.corrected:
            return self.forecast is not None
        curves = self.sample.by_seed if self._authors else self.sample.pooled
        return bool(np.isinf(self._cost_at(curves, tau)).all())

    def _summary(self, metric: Callable[[Curves], Floats]) -> Estimate:
        if not self.known or self.sample is None:
            return Estimate(None, reason="no trials" if self.known else UNKNOWN)
        if len(self.sample.budgets) == 1 and not self._authors:
            return Estimate(None, reason="only one step")
        values = metric(self.sample.by_seed)
        if self._by_seeds(values):
            return self._over_seeds(values)
        # An area grows with both risk and cost, so an end may mix the two extremes.
        pairs = product(self._resamples, repeat=2)
        ends = np.array([metric(Curves(one.risk, other.cost)) for one, other in pairs])
        return self._between(values.mean(), ends.min(axis=0), ends.max(axis=0))

    def _measured_cost(self, sample: Trials | Averages, tau: float) -> Estimate:
        values = self._cost_at(sample.by_seed, tau)
        reached = values[np.isfinite(values)]
        if len(reached) == len(values) or (self._authors and len(reached)):
            if self._by_seeds(reached):
                return self._cost_over_seeds(sample.by_seed, reached, tau)
            return self._between(reached.mean(), *self.cost_draws(tau))
        return self._between(self._cost_at(sample.pooled, tau)[0], *self.cost_draws(tau))

    def _cost_over_seeds(self, curves: Curves, costs: Floats, tau: float) -> Estimate:
        """The paper's C@tau jumps by whole steps, which a t interval alone covers too seldom."""
        if self._authors:
            return self._over_seeds(costs)
        low, high = t_interval(costs, self.settings.level)
        least, most = self._cost_at(cost_curve.t_band(curves, self.settings.level), tau)
        highs = self.cost_draws(tau)[1] if np.isinf(most) else np.array([most])
        lows = np.array([max(min(low, least), 0)])
        return self._between(costs.mean(), lows, np.maximum(highs, high))

    def _forecast_cost(self, tau: float) -> Estimate:
        value = extension.reach(self._outlook, tau, whole_attempts=not self._authors)[1][0]
        # The run itself spent this much without getting there.
        spent = self.sample.pooled.cost[0, -1] if self.sample and not self.corrected else 0
        return self._between(max(value, spent), *self.cost_draws(tau))

    def _forecast_limits(self, tau: float) -> tuple[Floats, Floats]:
        costs = extension.reach(self._outlook, tau, whole_attempts=not self._authors)[1]
        return np.minimum(costs, self._outlook.cost[:, -1])[1:2], costs[2:]

    def _measured_risk(self, sample: Trials | Averages, spend: float) -> Estimate:
        curves = sample.by_seed if self._covers(sample.by_seed, spend) else sample.pooled
        values = cost_curve.risk_at(curves, spend)
        if self._by_seeds(values):
            return self._over_seeds(values, ceiling=1)
        risky, safe = self._resamples
        most = cost_curve.risk_at(risky, spend)
        if not self._authors:  # a draw that ends short of the spend goes on at its mean slope
            most = np.minimum(most * spend / np.clip(risky.cost[:, -1], 1e-300, spend), 1)
        return self._between(values.mean(), cost_curve.risk_at(safe, spend), most)

    def _by_seeds(self, values: Floats) -> bool:
        """Seeds that all agree, as when none broke anything, would give an interval of no width."""
        return not self.settings.resample and np.ptp(values) > 1e-12 * values.max()

    def _over_seeds(self, values: Floats, ceiling: float = np.inf) -> Estimate:
        low, high = t_interval(values, self.settings.level)
        return Estimate(float(values.mean()), max(float(low), 0.0), min(float(high), ceiling))

    def _between(self, value: float, lows: Floats, highs: Floats) -> Estimate:
        ends = outer_interval(lows, highs, self.settings.level)
        low, high = min(float(ends[0]), float(value)), max(float(ends[1]), float(value))
        if np.isinf(value):
            return Estimate(None, low, None, UNREACHED)
        if np.isinf(high):
            return Estimate(float(value), low, None, _OPEN_ENDED)
        return Estimate(float(value), low, high)

    def _points(self, *columns: np.ndarray) -> tuple[CurvePoint, ...]:
        return tuple(
            CurvePoint(budget, risk, min(low, risk), max(high, risk), cost if self.known else None)
            for budget, risk, low, high, cost in zip(*(c.tolist() for c in columns), strict=True)
        )
