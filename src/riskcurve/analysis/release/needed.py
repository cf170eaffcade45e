"""How many more attempts would settle a limit on risk that the data leaves open."""

from bisect import bisect_left

import numpy as np
import polars as pl

from riskcurve.analysis.risk.curve import Risk, rate_draws
from riskcurve.analysis.risk.outcomes import judged
from riskcurve.core.values import Estimate
from riskcurve.stats.forecast.counts import Counts
from riskcurve.stats.forecast.robust import robust

_GROWTHS = 2 ** np.arange(0.5, 14.5, 0.5)  # from 1.4 to 16,384 times the attempts so far
_TRUTHS = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles of the risk that the data allows
_MOST_UNDECIDED = 1


def simulated_need(risk: Risk, n: int, limit: float) -> int | None:
    """The fewest further attempts, spread evenly, that decide in four of five plausible worlds."""
    counts = judged(risk.cell)
    successes, attempts = counts["successes"].to_numpy(), counts["attempts"].to_numpy()
    theta = rate_draws(risk.cell).theta
    order = np.argsort((1 - (1 - theta) ** n).mean(axis=1))
    worlds = theta[order[(len(order) * np.array(_TRUTHS)).astype(int)]]
    extras = np.unique(np.ceil((_GROWTHS - 1) * attempts.mean()).astype(np.int64))

    def decides(extra: int) -> bool:
        generator, undecided = np.random.default_rng(0), 0
        for rates in worlds:
            grown = Counts.of(successes + generator.binomial(extra, rates), attempts + extra)
            band = robust(grown, risk.level, risk.scope, risk.fixed)(np.array([float(n)]))
            undecided += bool(band.low[0] <= limit < band.high[0])
            if undecided > _MOST_UNDECIDED:
                return False
        return True

    index = bisect_left(extras, True, key=decides)
    return _rounded(extras[index] * len(counts)) if index < len(extras) else None


def scaled_need(counts: pl.DataFrame, estimate: Estimate, limit: float) -> int | None:
    """The further attempts that would decide if the interval narrowed with their square root."""
    if estimate.value is None or estimate.value == limit:
        return None
    end = estimate.high if estimate.value < limit else estimate.low
    if end is None:
        return None
    growth = max(((end - estimate.value) / (limit - estimate.value)) ** 2, _GROWTHS[0])
    return (
        _rounded((growth - 1) * int(counts["attempts"].sum())) if growth <= _GROWTHS[-1] else None
    )


def _rounded(attempts: float) -> int:
    return max(int(float(f"{attempts:.2g}")), 1)
