"""Rates and paired differences when rows of one behaviour tend to err together."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from riskcurve.core.values import Estimate
from riskcurve.stats.proportion import wilson
from riskcurve.stats.types import Bools, Floats, Ints


@dataclass(frozen=True)
class Share:
    """The share of trials that are hits, with both counted per cluster."""

    hits: Floats
    trials: Floats

    @classmethod
    def of(cls, hit: Bools, among: Bools, clusters: Ints) -> "Share":
        """Count the rows in `among`, by their cluster's index."""
        return cls(
            np.bincount(clusters, hit & among).astype(float),
            np.bincount(clusters, among).astype(float),
        )

    @property
    def size(self) -> float:
        return float(self.trials.sum())

    @property
    def value(self) -> float:
        return float(self.hits.sum()) / self.size

    def residuals(self) -> Floats:
        """Each cluster's contribution to the error of the share, to first order."""
        return (self.hits - self.value * self.trials) / self.size

    def design_effect(self, level: float) -> float:
        """How many rows are worth one independent row (Korn and Graubard, 1998). At least 1."""
        clusters = np.count_nonzero(self.trials)
        if clusters == self.size:
            return 1.0
        if clusters == 1:
            return self.size
        # With no variation the data cannot show any, and only the degrees of freedom count.
        ratio = 1.0
        if 0 < self.value < 1:
            variance = np.sum(self.residuals() ** 2) * clusters / (clusters - 1)
            ratio = max(1.0, variance * self.size / (self.value * (1 - self.value)))
        tail = (1 + level) / 2
        return float(min(self.size, ratio * (stdtrit(clusters - 1, tail) / ndtri(tail)) ** 2))

    def limits(self, level: float) -> tuple[float, float]:
        """Wilson's interval at the effective number of rows."""
        size = self.size / self.design_effect(level)
        low, high = wilson(self.value * size, size, level)
        return float(low), float(high)

    def estimate(self, level: float, reason: str = "no rows") -> Estimate:
        """The share with its interval, or `reason` when there is no trial."""
        if not self.size:
            return Estimate(None, reason=reason)
        return Estimate(self.value, *self.limits(level))


def correlation(first: Share, second: Share) -> float:
    """The correlation of two shares over the same clusters, for `paired_difference`."""
    a, b = first.residuals(), second.residuals()
    scale = np.sqrt(np.sum(a**2) * np.sum(b**2))
    spread = first.value * (1 - first.value) * second.value * (1 - second.value)
    if scale == 0 or spread == 0:
        return 0.0
    found = float(np.sum(a * b) / scale)
    # Newcombe's continuity correction: two judges that agreed so far may yet differ.
    correction = 0.5 / float(np.sqrt(first.size * second.size * spread))
    return max(0.0, found - correction) if found > 0 else found


def paired_difference(first: Estimate, second: Estimate, rho: float) -> Estimate:
    """First minus second, from their own intervals and correlation (Newcombe, 1998, method 10)."""
    if first.value is None or second.value is None:
        return Estimate(None, reason=first.reason or second.reason)
    (a_down, a_up), (b_down, b_up) = _arms(first), _arms(second)

    def arm(a: float, b: float) -> float:
        return float(np.sqrt(max(0.0, a**2 + b**2 - 2 * rho * a * b)))

    value = first.value - second.value
    return Estimate(value, value - arm(a_down, b_up), value + arm(a_up, b_down))


def _arms(estimate: Estimate) -> tuple[float, float]:
    value, low, high = np.array([estimate.value, estimate.low, estimate.high], dtype=float)
    return value - low, high - value
