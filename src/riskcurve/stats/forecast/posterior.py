"""The posterior of the rates behind a set of counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from riskcurve.stats.forecast import rates
from riskcurve.stats.forecast.blend import VERDICTS, Evidence, blend
from riskcurve.stats.forecast.counts import Counts, by_behavior
from riskcurve.stats.forecast.families import LOG_MISS, RATES
from riskcurve.stats.proportion import clopper_pearson
from riskcurve.stats.types import Floats, Ints

_MOST_ENTRIES = 1000
_MOST_GROUPS = 32  # past this many distinct budgets, neighbours share their mean
#: With this much information the likelihood is narrower than the grid, and the prior is moot.
_SHARP = 25


@dataclass(frozen=True)
class Draws:
    """Posterior draws of how many behaviours have each rate of the grid."""

    tally: Floats  # draws by rates
    ceiling: Floats  # by behaviour: rates that the upper limit must allow; zeros for none
    seen: bool  # whether any success is known


def draws_needed(level: float) -> int:
    """Enough draws to leave about 25 in each tail."""
    return max(1000, round(50 / (1 - level)))


class Posterior:
    """It rests on the likelihood, so it is valid under any stopping rule that looks at results."""

    def __init__(self, counts: Counts, level: float) -> None:
        self._level = level
        self._counts = counts = counts if len(counts.weight) <= _MOST_ENTRIES else _rounded(counts)
        successes, failures = counts.successes, counts.failures
        informative = min(counts.total(successes > 0), counts.total(failures > 0))
        self._likelihood = _likelihood(counts)
        most = int(counts.attempts.max())
        self._blend = blend(Evidence(self._likelihood, counts.weight, informative, most), VERDICTS)
        #: Distributions of rates in the population, one per draw.
        self.masses = self._blend.draw(draws_needed(level), np.random.default_rng(0))
        information = successes * (failures / counts.attempts) * (counts.batch == 1)
        self._sharp = information >= _SHARP
        self._logits = np.log(successes[self._sharp] / failures[self._sharp])
        self._errors = information[self._sharp] ** -0.5

    @cached_property
    def unbroken(self) -> list[tuple[float, Floats]]:
        """The behaviours with no success yet, in groups: their attempts, and their tally."""
        counts, rng = self._counts, np.random.default_rng(1)
        entries = np.flatnonzero(counts.successes == 0)
        return [
            (
                float(np.average(counts.attempts[group], weights=counts.weight[group])),
                rates.tally(self.masses, self._likelihood[group], counts.weight[group], rng),
            )
            for group in np.array_split(entries, _MOST_GROUPS)
            if len(group)
        ]

    @cached_property
    def draws(self) -> Draws:
        """The tally of all behaviours."""
        counts, rng = self._counts, np.random.default_rng(2)
        vague = (counts.successes > 0) & ~self._sharp
        tally = rates.tally(self.masses, self._likelihood[vague], counts.weight[vague], rng)
        # Behaviours with equal counts share one draw, with the spread of their mean.
        weight = counts.weight[self._sharp]
        noise = rng.standard_normal((len(self.masses), len(weight))) * self._errors / weight**0.5
        if len(weight):
            tally += rates.tally_logits(self._logits + noise, weight)
        for _, group in self.unbroken:
            tally += group
        return Draws(tally, self._ceiling(), seen=bool(counts.successes.any()))

    def each_rate(self, size: int) -> Floats:
        """At most `size` draws of every behaviour's own rate: draws by behaviours."""
        counts, masses, rng = self._counts, self.masses[:size], np.random.default_rng(3)
        sharp, vague = self._sharp, ~self._sharp
        is_sharp = np.repeat(sharp, counts.weight)
        drawn = np.empty((len(masses), counts.behaviors))
        if vague.any():
            nodes = rates.draw_nodes(masses, self._likelihood[vague], counts.weight[vague], rng)
            drawn[:, ~is_sharp] = RATES[nodes]
        logits, errors = (np.repeat(x, counts.weight[sharp]) for x in (self._logits, self._errors))
        drawn[:, is_sharp] = expit(rng.normal(logits, errors, (len(masses), len(logits))))
        return by_behavior(drawn, counts.entry)

    def _ceiling(self) -> Floats:
        """One shared rate is the worst case at every N. While the data allows it, so do we."""
        counts, alike = self._counts, self._blend.alike
        if not alike.any():
            return np.zeros(counts.behaviors)
        batch = counts.batch.max()
        successes = counts.total(counts.successes * alike)
        batches = successes + counts.total(counts.failures * alike) / batch
        per_batch = float(clopper_pearson(successes, batches, self._level)[1])
        shared = 1 - (1 - per_batch) ** (1 / batch)
        return np.where(alike, shared, counts.successes / counts.attempts)[counts.entry]


def _likelihood(counts: Counts) -> Floats:
    hit = -np.expm1(np.outer(counts.batch, LOG_MISS))
    logs = counts.successes[:, None] * np.log(hit.clip(1e-300))
    logs += np.outer(counts.failures, LOG_MISS)
    logs = logs - logs.max(axis=1, keepdims=True)
    return np.where(logs > -100, np.exp(logs.clip(-100)), 0)


def _rounded(counts: Counts) -> Counts:
    """Fewer distinct counts: large ones move by up to 2.5%, and those below 20 not at all."""

    def nearby(values: Ints) -> Ints:
        rounded = np.expm1(np.round(np.log1p(values) / 0.05) * 0.05).round()
        return np.asarray(rounded[counts.entry], dtype=np.int64)

    successes, batch = nearby(counts.successes), counts.batch[counts.entry]
    return Counts.of(successes, successes * batch + nearby(counts.failures), batch)
