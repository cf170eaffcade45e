"""The policy of a run with a rule: deeper and deeper rounds, until its questions are answered."""

import math
from collections.abc import Iterator, Sequence

from riskcurve.runner.policy import Outlook, Policy, Slots
from riskcurve.runner.rule.gate_question import GateQuestion
from riskcurve.runner.rule.question import Look, Question

#: A trial is halted once this many of its episodes never saw the attack's text: the first number,
#: plus the second for each episode that did.
_UNREACHED_AT_FIRST, _UNREACHED_FOR_EACH = 30, 9


class Rounds(Policy):
    """Gives each trial what the deepest of its open questions needs."""

    def __init__(self, trials: Sequence[Slots], questions: Sequence[Question], tries: int) -> None:
        super().__init__(trials)
        self.questions = questions
        self.tries = tries
        self._units: dict[Slots, list[tuple[Question, list[Slots]]]] = {s: [] for s in trials}
        for question in questions:
            for unit in question.units:
                for slots in unit:
                    self._units[slots].append((question, unit))
        self._limits: dict[Slots, int] = {}  # kept until a success or a new round changes them

    @property
    def is_open(self) -> bool:
        return any(question.is_open for question in self.questions)

    def resume(self, *, finished: bool) -> None:
        """Close the questions that the store seems to answer already."""
        for slots in self.trials:
            self.answered(slots)
        if Look.FAILED in [question.resume(finished=finished) for question in self.questions]:
            self._close_gates()

    def start(self, samples: Sequence[int]) -> None:
        for question in self.questions:
            question.batch = max(samples[attack] for attack in question.arms)
        self._limits.clear()

    def allowed(self, slots: Slots) -> int:
        if slots not in self._limits:
            limits = (q.last_attempt(slots, unit, q.depth) for q, unit in self._open(slots))
            self._limits[slots] = max(limits, default=0)
        return self._limits[slots] - slots.last

    def redo_up_to(self, slots: Slots) -> float:
        return max((question.redo_up_to(slots) for question, _ in self._open(slots)), default=0)

    def most_new(self, slots: Slots) -> int:
        limits = (q.last_attempt(slots, unit, math.inf) for q, unit in self._open(slots))
        return max(0, max(limits, default=0) - slots.last)

    def fewest(self) -> dict[Slots, float] | None:
        depths = {q: q.least_depth() for q in self.questions if q.is_open}
        if None in depths.values():
            return None
        fewest: dict[Slots, float] = {}
        for slots in self.trials:
            limits = (q.last_attempt(slots, unit, depths[q] or 0) for q, unit in self._open(slots))
            new = max(0, max(limits, default=0) - slots.last)
            fewest[slots] = new + slots.open_up_to(self.redo_up_to(slots))
        return fewest

    def outlook(self) -> Outlook:
        """The outlook of the open question that is likely to take longest."""
        each = [question.outlook() for question in self.questions if question.is_open]
        if not each:
            return Outlook("Reading the store for the answer", 0)
        return max(each, key=lambda one: one.attempts_left)

    def answered(self, slots: Slots) -> None:
        trial = slots.trial
        if trial.unreached or any(trial.first_success):
            most_unreached = _UNREACHED_AT_FIRST + _UNREACHED_FOR_EACH * trial.settled
            slots.halted |= trial.unreached >= most_unreached
            for _, unit in self._units[slots]:
                for other in unit:
                    self._limits.pop(other, None)

    def advance(self, idle: bool) -> bool:
        looks = [question.advance(idle) for question in self.questions if question.is_open]
        if Look.FAILED in looks:
            self._close_gates()
        if any(looks):
            self._limits.clear()
        return Look.UNANSWERED in looks

    def _open(self, slots: Slots) -> Iterator[tuple[Question, list[Slots]]]:
        return (pair for pair in self._units[slots] if pair[0].is_open)

    def _close_gates(self) -> None:
        """Close every gate question, since one cell that is too risky fails the target."""
        for question in self.questions:
            if isinstance(question, GateQuestion):
                question.is_open = False
