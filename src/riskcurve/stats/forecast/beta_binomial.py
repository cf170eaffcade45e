"""Fitting a Beta to the behaviours' rates (Feng et al., arXiv 2601.22636)."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy  # which loads its slow `optimize` on first use
from scipy.special import betaln, chdtri, ndtri

from riskcurve.stats.forecast.counts import Counts
from riskcurve.stats.types import Floats

_START = np.log([0.5, 2.0])
_BOUNDS = [(-10.0, 8.0), (-10.0, 18.0)]  # on log α and log β
_MOST_UNBREAKABLE = 0.999
_FLAT = 1e-4  # a difference in log-likelihood too small to say on which side the peak lies
_STEP = 1e-6  # wide for a difference step, because betaln loses digits when β is large

#: The loss at each of several points (log α, log β), one a row.
_Loss = Callable[[Floats], Floats]


@dataclass(frozen=True)
class BetaFit:
    """α and β, with their covariance where the likelihood has a proper peak."""

    alpha: float
    beta: float
    covariance: Floats | None = None

    @property
    def errors(self) -> Floats:
        """Standard errors of α and β; NaN where there are none."""
        if self.covariance is None:
            return np.full(2, np.nan)
        return np.sqrt(np.diag(self.covariance))

    def intervals(self, level: float) -> tuple[Floats, Floats]:
        """Lower and upper Wald limits of (α, β), on the log scale so that they stay positive."""
        centre = np.array([self.alpha, self.beta])
        reach = np.exp(np.minimum(ndtri((1 + level) / 2) * self.errors / centre, 100))
        return centre / reach, centre * reach

    def survival(self, ns: Floats) -> Floats:
        """The exact share still unbroken after N attempts."""
        return np.asarray(
            np.exp(betaln(self.alpha, self.beta + ns) - betaln(self.alpha, self.beta))
        )


def identifiable(counts: Counts) -> bool:
    """Whether the counts hold a success, a failure, two behaviours and a second attempt."""
    varied = counts.successes.any() and counts.failures.any()
    return bool(varied and counts.behaviors > 1 and counts.attempts.max() > 1)


def fit(counts: Counts) -> BetaFit:
    """The maximum-likelihood fit. Behaviours may differ in their numbers of attempts."""

    def loss(logs: Floats) -> Floats:
        return -_log_chances(counts, logs) @ counts.weight

    logs, _ = _minimum(loss)
    alpha, beta = scale = np.exp(logs)
    information = _hessian(loss, logs)
    inside = all(low + 1 < x < high - 1 for x, (low, high) in zip(logs, _BOUNDS, strict=True))
    if not inside or np.linalg.eigvalsh(information)[0] < 0.01:
        return BetaFit(alpha, beta)
    return BetaFit(alpha, beta, np.linalg.inv(information) * np.outer(scale, scale))


def fit_two_stage(counts: Counts) -> BetaFit:
    """Fit a Beta to the rates k/n as if they were exact. A baseline: poor when n is small."""
    rates = (counts.successes / counts.attempts).clip(1e-4, 1 - 1e-4)  # as in saber-risk
    sums = np.array([counts.total(np.log(rates)), counts.total(np.log1p(-rates))])

    def loss(logs: Floats) -> Floats:
        return np.asarray(counts.behaviors * betaln(*np.exp(logs).T) - (np.exp(logs) - 1) @ sums)

    return BetaFit(*np.exp(_minimum(loss)[0]))


@dataclass(frozen=True)
class SpikeFit:
    """A share of behaviours that never break, and a Beta for the rest."""

    share: float
    low: float
    high: float
    slab: BetaFit


def fit_spike(counts: Counts, level: float) -> SpikeFit:
    """Maximum likelihood, with a profile-likelihood interval for the share."""
    unbroken = slice(np.count_nonzero(counts.successes == 0))  # entries are in order of successes

    @cache
    def profile(share: float) -> tuple[Floats, float]:
        def loss(logs: Floats) -> Floats:
            slab = _log_chances(counts, logs) + np.log1p(-share)
            slab[:, unbroken] = np.log(share + np.exp(slab[:, unbroken]) + 1e-300)
            return np.asarray(-slab @ counts.weight)

        return _minimum(loss)

    # The share cannot exceed that of the unbroken behaviours, so a short grid holds the peak.
    shares = np.linspace(0, counts.weight[unbroken].sum() / counts.behaviors, 25).tolist()

    def loss_at(place: int) -> float:
        return profile(shares[place])[1]

    places = range(len(shares))
    best = _lowest(places, loss_at)
    cutoff = loss_at(best) + chdtri(1, 1 - level) / 2
    first = bisect_left(places, True, key=lambda i: i >= best or loss_at(i) <= cutoff)
    last = bisect_left(places, True, key=lambda i: i > best and loss_at(i) > cutoff) - 1

    def limit(within: float, end: float) -> float:
        if profile(end)[1] <= cutoff:
            return end
        return float(
            scipy.optimize.brentq(lambda share: profile(share)[1] - cutoff, within, end, xtol=1e-3)
        )

    ends = [*shares, _MOST_UNBREAKABLE]
    low, high = limit(ends[first], ends[max(first - 1, 0)]), limit(ends[last], ends[last + 1])
    return SpikeFit(shares[best], low, high, BetaFit(*np.exp(profile(shares[best])[0])))


def _lowest(places: range, loss: Callable[[int], float]) -> int:
    """Where the loss is least. Each is a whole fit, so it walks downhill from a coarse scan."""
    best = min(places[::6], key=loss)
    while (lower := min(near := places[max(best - 1, 0) : best + 2], key=loss)) != best:
        best = lower
    is_flat = np.abs(np.diff([loss(place) for place in near])).min() < _FLAT
    return min(places, key=loss) if is_flat else best


def _log_chances(counts: Counts, logs: Floats) -> Floats:
    """Points by entries: log-likelihood, less a constant. A batch holds only a first success."""
    alpha, beta = np.exp(logs).T[:, :, None]
    chances: Floats = betaln(alpha + counts.successes, beta + counts.failures)
    if len(batched := counts.batched):
        before = betaln(alpha, beta + counts.failures[batched])
        after = betaln(alpha, beta + counts.attempts[batched])
        chances[:, batched] = before + np.log(-np.expm1(np.minimum(after - before, -1e-300)))
    return np.asarray(chances - betaln(alpha, beta))


def _minimum(loss: _Loss) -> tuple[Floats, float]:
    moves = np.eye(3, 2, k=-1) * _STEP

    def with_slopes(logs: Floats) -> tuple[float, Floats]:
        values = loss(logs + moves)
        return values[0], (values[1:] - values[0]) / _STEP

    found = scipy.optimize.minimize(
        with_slopes, _START, method="L-BFGS-B", jac=True, bounds=_BOUNDS
    )
    return found.x, float(found.fun)


def _hessian(loss: _Loss, at: Floats, step: float = 0.005) -> Floats:
    def second(a: Floats, b: Floats) -> float:
        return float(loss(at + np.array([a + b, a - b, b - a, -a - b])) @ [1, -1, -1, 1])

    moves = np.eye(2) * step
    return np.asarray(np.array([[second(a, b) for a in moves] for b in moves]) / (4 * step**2))
