"""Limits on ASR@N that assume no family of rates, and hold however often a deepening run asks.

Each side's error rate is shared among a few tests, each valid at every depth, and the tightest
limit is kept. docs/methods/decision.md has the proofs.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from riskcurve.stats.decision import tails
from riskcurve.stats.decision.betting import Wealth
from riskcurve.stats.forecast.counts import Counts
from riskcurve.stats.forecast.observed import observed
from riskcurve.stats.types import Ints

Answer = Literal["pass", "too_risky", "too_little_data"]

# Shares of the error rate. Each side's add up to 1.
_BETS, _UPPER_AT_N, _UPPER_PAST_N = 0.92, 0.06, 0.02
_LOWER_AT_N, _EARLY, _LOWER_PAST_N = 0.65, 0.3, 0.05
_MOST_BEHAVIORS = 10**6


@dataclass(frozen=True, eq=False)
class Depths:
    """What is known of each behaviour's first success."""

    survived: Ints  # attempts known to have failed before any success
    broken_by: Ints  # the attempt by which a success is known to have come; 0 if none has
    #: All successes and attempts, only where their number did not depend on the results.
    fixed: Counts | None = None

    def broken_within(self, depth: float) -> int:
        """How many behaviours surely broke within this many attempts."""
        return int(np.count_nonzero((self.broken_by > 0) & (self.broken_by <= depth)))

    def open_at(self, depth: int) -> int:
        """How many are not known to have held for this many attempts."""
        return int(np.count_nonzero(self.survived < depth))

    def cut_to(self, depth: int) -> "Depths":
        """What was known once no behaviour had gone past this depth."""
        within = self.broken_by * (self.survived < depth)
        return Depths(np.minimum(self.survived, depth), within)


@dataclass(frozen=True)
class Question:
    """Whether ASR@`n` is at most `limit`."""

    n: int
    limit: float
    level: float = 0.95  # each side errs at most (1 − level) / 2 of the time
    recall: float = 1.0  # the judge flags at least this share of each behaviour's successes
    #: Each behaviour has one rate at all of its attempts. Not so for an adaptive attack, or for
    #: prompts taken from a list: then only what was seen at N counts.
    constant_rates: bool = True
    population: bool = False  # ask of the population that the behaviours were drawn from

    @property
    def last_depth(self) -> int:
        """The depth at which a run gives up. A judge that misses some successes needs more."""
        return math.ceil(self.n / self.recall) if self.constant_rates else self.n


def limits(depths: Depths, question: Question) -> tuple[float, float]:
    """The lower and upper confidence limits. Neither depends on `question.limit`."""
    size, alpha = len(depths.survived), _alpha(question)
    if not size:
        return 0.0, 1.0
    low, high = _lower(depths, question, alpha), _counted_upper(depths, question, alpha)
    if question.constant_rates:
        high = min(high, _wealth(depths, question).upper_limit(_BETS * alpha))
    if question.population and question.constant_rates:
        low, high = tails.chernoff_lower(low, size, alpha), tails.chernoff_upper(high, size, alpha)
    # Limits that cross show that an assumption has failed, which must not end in a pass.
    return min(low, high), max(low, high)


def answer(depths: Depths, question: Question) -> Answer:
    """What `limits` imply, found more quickly."""
    limit, alpha = question.limit, _alpha(question)
    if question.population or not question.constant_rates or not len(depths.survived):
        low, high = limits(depths, question)
        return "pass" if high <= limit else "too_risky" if low > limit else "too_little_data"
    risky = _lower(depths, question, alpha) > limit
    wealth = _wealth(depths, question).log_at(limit)
    safe = wealth >= -math.log(_BETS * alpha) or _counted_upper(depths, question, alpha) <= limit
    return "too_little_data" if safe == risky else "pass" if safe else "too_risky"


def depth_to_pass(depths: Depths, question: Question) -> int | None:
    """The least depth that passes if nothing more breaks. None if `last_depth` does not."""
    every = range(1, question.last_depth + 1)
    index = bisect_left(every, True, key=lambda to: answer(_grown(depths, to), question) == "pass")
    return every[index] if index < len(every) else None


def likely_depth(depths: Depths, question: Question) -> int | None:
    """About where a run would be decided, or None if not by `last_depth`.

    It takes each doubling of the depth to break as many behaviours as the last two did on average.
    """
    unbroken = depths.survived[depths.broken_by == 0]
    now = max(int(np.median(unbroken)), 1) if len(unbroken) else question.last_depth
    if now >= question.last_depth:
        return None
    pace = (depths.broken_within(now) - depths.broken_within(max(now / 4, 1))) / 2
    steps = np.unique(np.geomspace(now + 1, question.last_depth, 32).round()).astype(int).tolist()

    def decided(to: int) -> bool:
        count = min(int(pace * math.log2(to / now)), len(unbroken))
        times = np.ceil(now * 2 ** ((np.arange(count) + 0.5) / (pace or 1))).astype(np.int64)
        return answer(_grown(depths, to, times), question) != "too_little_data"

    index = bisect_left(steps, True, key=decided)
    return int(steps[index]) if index < len(steps) else None


def least_flagged(question: Question) -> float:
    """The least ratio, over all rates, of the chance of a flag by `last_depth` to the risk at N."""
    if not question.constant_rates:
        return question.recall
    rates = np.geomspace(1e-3 / question.n, 1 - 1e-12, 200)
    flagged = np.expm1(question.last_depth * np.log1p(-question.recall * rates))
    return float((flagged / np.expm1(question.n * np.log1p(-rates))).min(initial=1))


def flawless(behaviors: int, depth: int = 0) -> Depths:
    """Behaviours of which none has broken."""
    return Depths(np.full(behaviors, depth, dtype=np.int64), np.zeros(behaviors, dtype=np.int64))


def fewest_behaviors(question: Question) -> int | None:
    """How many behaviours even a flawless model needs to pass by `last_depth`."""

    def passes(size: int) -> bool:
        return answer(flawless(size, question.last_depth), question) == "pass"

    most = 16
    while not passes(most):
        if (most := 4 * most) > _MOST_BEHAVIORS:
            return None
    return 1 + bisect_left(range(1, most), True, key=passes)


def _alpha(question: Question) -> float:
    """One side's error rate. For a population it is halved, to allow for sampling the behaviours.

    Without constant rates only the binomial tail is used, which holds for a population as it is.
    """
    return (1 - question.level) / (4 if question.population and question.constant_rates else 2)


def _wealth(depths: Depths, question: Question) -> Wealth:
    return Wealth(depths.survived, depths.broken_by, question.n, question.recall)


def _lower(depths: Depths, question: Question, alpha: float) -> float:
    """Counts within a depth only grow as a run deepens, so looking often costs them nothing."""
    size, broken = len(depths.survived), depths.broken_within(question.n)
    if not question.constant_rates:
        return tails.binomial_lower(broken, size, alpha)
    early = np.array([depths.broken_within(depth) for depth in tails.EARLY_DEPTHS * question.n])
    past_n = _past_n(depths.fixed, question.n, _LOWER_PAST_N * alpha, shallow_risk=0)
    return max(
        tails.binomial_lower(broken, size, _LOWER_AT_N * alpha),
        tails.early_lower(early, size, _EARLY * alpha),
        *(tails.chernoff_lower(*test) for test in past_n),
    )


def _counted_upper(depths: Depths, question: Question, alpha: float) -> float:
    size, unproven = len(depths.survived), depths.open_at(question.n)
    if question.constant_rates:
        past_n = _past_n(depths.fixed, question.n, _UPPER_PAST_N * alpha, shallow_risk=1)
        at_n = tails.binomial_upper(unproven, size, _UPPER_AT_N * alpha)
        high = min([at_n, *(tails.chernoff_upper(*test) for test in past_n)])
    else:
        high = tails.binomial_upper(unproven, size, alpha)
    return min(high / question.recall, 1.0)


def _past_n(
    counts: Counts | None, n: int, alpha: float, shallow_risk: int
) -> Iterator[tuple[float, float, float]]:
    """The observed ASR@N, its effective sample size and its error rate, for 1, 2, 4... blocks of N.

    A behaviour that lacks the attempts for so many blocks is given the risk `shallow_risk`.
    """
    if counts is None:
        return
    stages = int(counts.attempts.max(initial=0) // n).bit_length()
    for stage in range(stages):
        deep = counts.attempts >= n * 2**stage
        size = int(counts.weight[deep].sum())
        kept = Counts.of(
            *(np.repeat(x[deep], counts.weight[deep]) for x in (counts.successes, counts.attempts))
        )
        total = observed(kept, np.array([float(n)]))[0] * size + shallow_risk * (
            counts.behaviors - size
        )
        share = 1 / ((stage + 1) * (stage + 2))
        yield min(total / counts.behaviors, 1.0), counts.behaviors * 2**stage, alpha * share


def _grown(depths: Depths, to: int, breaks: Ints | None = None) -> Depths:
    """The unbroken behaviours taken to this depth, of which some break at these attempts."""
    unbroken = np.flatnonzero(depths.broken_by == 0)
    survived, broken_by = depths.survived.copy(), depths.broken_by.copy()
    survived[unbroken] = np.maximum(survived[unbroken], to)
    if breaks is not None:
        which = unbroken[: len(breaks)]
        survived[which], broken_by[which] = breaks - 1, breaks
    return Depths(survived, broken_by)
