"""How risky is it? The run goes on until the forecast's interval is narrow enough."""

import math
from collections.abc import Sequence

import numpy as np

from riskcurve.core.display import percent
from riskcurve.core.run_spec import ForecastSettings
from riskcurve.runner.policy import Outlook, Slots
from riskcurve.runner.rule.question import Look, Question, first_success
from riskcurve.stats.forecast.counts import Counts
from riskcurve.stats.forecast.robust import robust
from riskcurve.store.register import Arm

_LEVEL = 0.95
#: The run does not stop before a depth of N divided by this. With fewer attempts, first successes
#: that happen to fall close together give an interval that is narrow, near 100%, and wrong.
_MOST_EXTRAPOLATION = 20


class ForecastQuestion(Question):
    """ASR@N of one arm, to a width, for each judge."""

    def __init__(
        self,
        arms: dict[int, Arm],
        trials: Sequence[Slots],
        judges: dict[int, str],
        goal: ForecastSettings,
        min_attempts: int,
    ) -> None:
        self._independent = all(arm.attack.design == "independent" for arm in arms.values())
        super().__init__(arms, trials, judges, attempts=goal.at, pools_seeds=self._independent)
        self.goal = goal
        self._least = math.ceil(min_attempts / self.seeds) if self._independent else goal.at
        if self._independent:
            # First successes alone hardly tell a few easy behaviours from many middling ones.
            self.pilot = self._least

    def look(self) -> Look:
        if not self._independent or self.depth < self._least:
            return Look.UNANSWERED
        if (
            self.depth * _MOST_EXTRAPOLATION < self.last_depth
            and self._unbroken() > self.goal.width
        ):
            return Look.UNANSWERED
        low, high = self._widest()
        return Look.ANSWERED if high - low <= self.goal.width else Look.UNANSWERED

    def least_depth(self) -> int:
        return min(self._least, self.last_depth)

    def outlook(self) -> Outlook:
        low, high = self._widest() if self._independent else (1 - self._unbroken(), 1.0)
        text = (
            f"ASR@{self.goal.at} is from {percent(low)} to {percent(high)}, and is wanted to "
            f"{100 * self.goal.width:g} points"
        )
        # The width shrinks about in step with the logarithm of the depth that is left.
        share = min(1.0, self.goal.width / max(high - low, self.goal.width))
        likely = self.last_depth * (max(1, self.depth) / self.last_depth) ** share
        return Outlook(text, self.attempts_to(max(likely, self.last_depth / _MOST_EXTRAPOLATION)))

    def _unbroken(self) -> float:
        """The share of units with no success so far."""
        return max(
            sum(first_success(unit, judge) == math.inf for unit in self.units) / len(self.units)
            for judge in self.judges
        )

    def _widest(self) -> tuple[float, float]:
        return max(map(self._interval, self.judges), key=lambda ends: ends[1] - ends[0])

    def _interval(self, judge: int) -> tuple[float, float]:
        successes, attempts = np.array(
            [
                [sum(slots.trial.successes[judge] for slots in unit) for unit in self.units],
                [sum(s.trial.tallies[judge].attempts for s in unit) for unit in self.units],
            ]
        )
        if not attempts.any():
            return 0.0, 1.0
        counts = Counts.of(successes[attempts > 0], attempts[attempts > 0])
        band = robust(counts, _LEVEL, "these", fixed=False)(np.array([float(self.goal.at)]))
        return float(band.low[0]), float(band.high[0])
