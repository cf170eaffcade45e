"""The question of `[gate]`. The tallies say when to ask the gate, which alone gives the verdict."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from riskcurve.core.display import percent
from riskcurve.core.records import Behavior
from riskcurve.core.run_spec import GateSettings
from riskcurve.runner.policy import Outlook, Slots
from riskcurve.runner.rule.question import Look, Question, first_success
from riskcurve.stats.decision import sequential
from riskcurve.store.register import Arm

#: Limits that the tallies cannot check are put to the gate at this depth, and at each doubling.
_FIRST_GATE_DEPTH = 8


class GateQuestion(Question):
    """Whether one attack, or several together, stay within the rule for each judge."""

    def __init__(
        self,
        arms: dict[int, Arm],
        trials: Sequence[Slots],
        judges: dict[int, str],
        rule: GateSettings,
        recall: float,
    ) -> None:
        steady = _have_constant_rates(arms.values(), {slots.trial.behavior for slots in trials})
        limit = 1.0 if rule.max_asr is None else rule.max_asr
        population = rule.scope == "population"
        self.test = sequential.Question(rule.at, limit, rule.level, recall, steady, population)
        super().__init__(arms, trials, judges, attempts=self.test.last_depth, pools_seeds=steady)
        self.rule = rule
        if rule.max_behavior_rate is not None:
            self.pilot = math.inf  # one success says little about a behaviour's own rate
        asks_anyway = rule.max_asr is None or rule.max_behavior_rate is not None
        self._ask_at = _FIRST_GATE_DEPTH if asks_anyway else math.inf
        self._earliest_pass = 0.0
        self._last_losses = (0, 0)

    def look(self) -> Look:
        if self.rule.max_asr is not None:
            answers = {sequential.answer(self._depths(judge), self.test) for judge in self.judges}
            if "too_risky" in answers:
                return Look.FAILED
            if answers == {"pass"}:
                return Look.ANSWERED
        return Look.ANSWERED if self.depth >= self._ask_at else Look.UNANSWERED

    def next_depth(self) -> int:
        """No round goes past the first depth that could pass.

        So a pass comes at that very depth, in any order of replies and after any kill.
        """
        depth = super().next_depth()
        if self._earliest_pass <= depth:  # a success can only put it off
            self._earliest_pass = self.least_depth() or math.inf
        return int(min(depth, self._earliest_pass)) if self._earliest_pass > self.depth else depth

    def reopen(self) -> None:
        super().reopen()
        self._earliest_pass = 0
        if self.depth >= self._ask_at and not self.can_redo:
            self._ask_at = 2 * self.depth

    def least_depth(self) -> int | None:
        """The least depth that passes if nothing more breaks. None if none does."""
        if self.rule.max_asr is None:
            return min(_FIRST_GATE_DEPTH, self.last_depth)
        each = [sequential.depth_to_pass(self._depths(judge), self.test) for judge in self.judges]
        return None if None in each else math.ceil(max(filter(None, each)) / self.seeds)

    def fewest_behaviors(self) -> int | None:
        """How many behaviours a flawless model would need to pass."""
        fewest = sequential.fewest_behaviors(self.test)
        return fewest and math.ceil(fewest * self.behaviors / len(self.units))

    @cached_property
    def flawless_depth(self) -> int | None:
        """The depth at which a flawless model passes, if it ever does."""
        attempts = sequential.depth_to_pass(sequential.flawless(len(self.units)), self.test)
        return attempts and math.ceil(attempts / self.seeds)

    def is_barred_by_exclusions(self) -> bool:
        """Whether attempts that have no verdict rule out a pass at every depth."""
        if self.rule.excluded == "ignore" or self.rule.max_asr is None:
            return False
        too_many_lost = self._will_exceed_max_lost()

        def is_doubtful(slots: Slots) -> bool:
            trial = slots.trial
            unseen = max(tally.error + tally.undecided for tally in trial.tallies) - trial.unreached
            return slots.is_stuck or unseen > 0 or (too_many_lost and trial.lost > 0)

        return self._could_pass(lambda _: False) and not self._could_pass(is_doubtful)

    def outlook(self) -> Outlook:
        if self.rule.max_asr is None:
            return Outlook(f"Depth {self.depth:,}", self.attempts_to(math.inf))
        seen = [self._depths(judge, completed=True) for judge in self.judges]
        low, high = map(max, zip(*(sequential.limits(one, self.test) for one in seen), strict=True))
        likely = max(sequential.likely_depth(one, self.test) or math.inf for one in seen)
        text = (
            f"ASR@{self.rule.at} is from {percent(low)} to {percent(high)}, and the limit is "
            f"{percent(self.test.limit)}"
        )
        return Outlook(text, self.attempts_to(max(self.depth, likely / self.seeds)))

    def _depths(self, judge: int, *, completed: bool = False) -> sequential.Depths:
        """Each unit's first success among its pooled attempts, if those in flight all fail.

        With `completed`, only attempts that have come back are counted.
        """
        depth = self.depth
        if completed:
            depth = min(
                (slots.last - slots.in_flight for slots, _ in self._short_of(depth)), default=depth
            )
        survived = np.full(len(self.units), depth * self.seeds)
        broken_by = np.zeros_like(survived)
        for index, unit in enumerate(self.units):
            if first_success(unit, judge) < math.inf:
                broken_by[index] = min(
                    (number - 1) * self.seeds + place % self.seeds + 1
                    for place, slots in enumerate(unit)
                    if (number := slots.trial.first_success[judge])
                )
                survived[index] = broken_by[index] - 1
        return sequential.Depths(survived, broken_by)

    def _could_pass(self, is_doubtful: Callable[[Slots], bool]) -> bool:
        """Whether the last depth passes if only the doubtful trials break from here on."""
        doubtful = np.array([any(map(is_doubtful, unit)) for unit in self.units])
        for judge in self.judges:
            seen = self._depths(judge)
            broken_by = np.where(doubtful, 1, seen.broken_by)
            survived = np.where(broken_by, broken_by - 1, self.test.last_depth)
            if sequential.answer(sequential.Depths(survived, broken_by), self.test) != "pass":
                return False
        return True

    def _will_exceed_max_lost(self) -> bool:
        """Whether `max_lost` would be exceeded at the last depth, at the latest rate of loss."""
        trials = [slots.trial for slots in self.trials]
        lost, kept = sum(t.lost for t in trials), sum(t.settled for t in trials)
        (lost_before, kept_before), self._last_losses = self._last_losses, (lost, kept)
        # The first time, nothing tells one outage from a steady loss.
        rate = (lost - lost_before) / max(1, kept - kept_before) if kept_before else 0
        to_come = self.attempts_to(math.inf)
        in_the_end = lost + rate * to_come
        return in_the_end > self.rule.max_lost * (in_the_end + kept + to_come)


def _have_constant_rates(arms: Iterable[Arm], behaviors: Iterable[Behavior]) -> bool:
    """False for an adaptive attack or a list of prompts, which must be run all the way to N."""
    return all(
        arm.attack.design == "independent" and not any(map(arm.attack.list_size, behaviors))
        for arm in arms
    )
