"""Curves of risk against cost from trials that stop at their first success, and resamples of them.

The curve is Kaplan and Meier's, so a trial that was cut short is not counted as one that held.
When none was, it is the paper's: the share broken, and the mean cost up to the first success.

Resampling is the Bayesian bootstrap with one extra behaviour, as in Gaffke's bound: once a
cheap one that falls at once, and once a dear one that never does. On a plain share this is the
Clopper-Pearson interval, so the interval keeps its width when no trial, or every trial, broke.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riskcurve.stats.cost.cost_curve import Curves
from riskcurve.stats.types import Bools, Floats, Ints

DRAWS = 2000
_EVERY_STEP = 1000  # budgets up to here all get a point
_MOST_ENTRIES = 2_000_000  # of a matrix with a row for each trial
_LEAST_FOLLOWED = 0.25  # the curve ends where fewer than this share of trials could be followed


class Resamples(NamedTuple):
    """The same draws with an extra behaviour that falls at once, and with one that never does."""

    risky: Curves
    safe: Curves


class _Totals(NamedTuple):
    """Between one budget and the next: trials still going, trials broken, and what they spent."""

    going: Floats
    broken: Floats
    spent: Floats

    def curves(self) -> Curves:
        going = np.where(self.going > 0, self.going, 1)
        held = np.cumprod((1 - self.broken / going).clip(0, 1), axis=1, dtype=np.float64)
        cost = self.spent / going
        cost[:, 1:] *= held[:, :-1]
        return Curves(np.round(1.0 - held, 12), np.cumsum(cost, axis=1, out=cost))

    def with_extra(self, weight: Floats, cheapest: Floats, dearest: Floats) -> Resamples:
        """Add the extra behaviour, whose cost between budgets is one of these two."""
        going, broken, spent = self
        safe = _Totals(going + weight[:, None], broken, spent + np.outer(weight, dearest))
        risky = _Totals(*(part.copy() for part in self))
        for part, first in zip(risky, (1, 1, cheapest[0]), strict=True):
            part[:, 0] += weight * first
        return Resamples(risky.curves(), safe.curves())


def budgets_for(length: Ints, broken: Bools, every_step: bool = True) -> Ints:
    """The budgets at which to draw the curve of trials with these lengths."""
    ends, index = np.unique(length, return_inverse=True)
    cut = np.bincount(index, ~broken)
    longer = len(length) - np.cumsum(np.bincount(index))
    followed = np.cumprod(1 - cut / np.maximum(cut + longer, 1))
    last = ends[min(int(np.sum(followed >= _LEAST_FOLLOWED)), len(ends) - 1)]
    # Risk is flat between one end and the next, so leaving those budgets out changes no summary.
    budgets: Ints = np.unique(np.r_[1 : (_EVERY_STEP if every_step else 2) + 1, ends, ends - 1])
    budgets = budgets[(budgets >= 1) & (budgets <= last)]
    most = min(max(_MOST_ENTRIES // len(length), 100), 2 * _EVERY_STEP)
    if len(budgets) > most:
        budgets = np.unique(np.geomspace(1, last, most).round().astype(np.int64))
    return budgets


@dataclass(frozen=True, eq=False)
class Trials:
    """One entry per trial. Behaviours and seeds are numbered from 0, with none skipped."""

    behavior: Ints
    seed: Ints
    length: Ints  # steps taken, the last of which is the success if there was one
    broken: Bools
    budgets: Ints
    spent: Floats  # (trials, budgets): the cost of the steps since the budget before

    @cached_property
    def _each(self) -> _Totals:
        length = self.length[:, None]
        going = length > np.r_[0, self.budgets[:-1]]
        broken = going & (length <= self.budgets) & self.broken[:, None]
        return _Totals(going.astype(float), broken.astype(float), self.spent)

    @property
    def behaviors(self) -> int:
        """How many behaviours were tried."""
        return int(self.behavior.max()) + 1

    @cached_property
    def pooled(self) -> Curves:
        """The one curve of all trials."""
        return _Totals(*(part.sum(axis=0, keepdims=True) for part in self._each)).curves()

    @cached_property
    def by_seed(self) -> Curves:
        """A curve for each seed if each is a whole repeat of the run, or else the pooled curve."""
        seeds = int(self.seed.max()) + 1
        if len(self.seed) != seeds * self.behaviors:
            return self.pooled
        order = np.argsort(self.seed, kind="stable")
        shape = (seeds, self.behaviors, -1)
        totals = _Totals(*(part[order].reshape(shape).sum(axis=1) for part in self._each))
        curves = totals.curves()
        whole = (totals.going[:, -1] > 0) | (curves.risk[:, -1] == 1)
        return curves if whole.all() else self.pooled

    def resample(self) -> Resamples:
        """Draws over behaviours and seeds. Runs on the same behaviours get the same weights."""
        for_behaviors, for_seeds, for_extra = np.random.default_rng(0).spawn(3)
        seeds = len(self.by_seed.risk)
        parts = []
        for rows in np.array_split(np.arange(DRAWS), 1 + DRAWS * len(self.seed) // _MOST_ENTRIES):
            weights = for_behaviors.exponential(size=(len(rows), self.behaviors))[:, self.behavior]
            if seeds > 1:
                weights *= seeds * for_seeds.dirichlet(np.ones(seeds), len(rows))[:, self.seed]
            parts.append([weights @ part for part in self._each])
        totals = _Totals(*map(np.vstack, zip(*parts, strict=True)))
        extra = for_extra.exponential(len(self.seed) / self.behaviors, DRAWS)
        return totals.with_extra(extra, *self._extreme_costs())

    def _extreme_costs(self) -> tuple[Floats, Floats]:
        """The mean cost between budgets, scaled to the cheapest behaviour and to the dearest."""
        going, _, spent = self._each
        typical = spent.sum(axis=0) / going.sum(axis=0)
        actual = np.bincount(self.behavior, spent.sum(axis=1))
        expected = np.bincount(self.behavior, going @ typical)
        scale = np.divide(actual, expected, out=np.ones_like(actual), where=expected > 0)
        return typical * scale.min(), typical * scale.max()


@dataclass(frozen=True, eq=False)
class Averages:
    """Each seed's finished curve, from a file that does not keep the trials."""

    budgets: Ints
    by_seed: Curves
    behaviors: int

    @property
    def pooled(self) -> Curves:
        """The one curve of all trials."""
        return self._mixed(np.full((1, len(self.by_seed.risk)), 1 / len(self.by_seed.risk)))

    def resample(self) -> Resamples:
        """Draws over seeds, and over how many of the behaviours fell at each budget."""
        generator = np.random.default_rng(0)
        mixed = self._mixed(generator.dirichlet(np.ones(len(self.by_seed.risk)), DRAWS))
        risk, cost = mixed.from_origin().risk, mixed.from_origin().cost
        shares = np.diff(risk, axis=1, append=1).clip(0)  # the last column never fell
        weights = generator.gamma(self.behaviors * shares)
        going = np.cumsum(weights[:, ::-1], axis=1)[:, :0:-1]
        cost_of_one = np.diff(cost, axis=1) / np.where(risk[:, :-1] < 1, 1 - risk[:, :-1], 1)
        totals = _Totals(going, weights[:, :-1], going * cost_of_one)
        typical = cost_of_one.mean(axis=0)
        return totals.with_extra(generator.exponential(size=DRAWS), typical, typical)

    def _mixed(self, weights: Floats) -> Curves:
        return Curves((weights @ self.by_seed.risk).round(12), weights @ self.by_seed.cost)
