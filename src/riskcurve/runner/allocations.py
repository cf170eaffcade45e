"""The policies that spend a set number of attempts on one target and attack."""

import math
from collections.abc import Sequence

from riskcurve.core.specs import Allocation
from riskcurve.runner.policy import Policy, Slots

#: Where a success ends a trial, at most one in this many of its attempts is sent after it.
_OVERRUN = 10


class Fixed(Policy):
    """Every trial gets the same number of attempts."""

    def __init__(self, trials: Sequence[Slots], attempts: int) -> None:
        super().__init__(trials)
        self._attempts = attempts

    def allowed(self, slots: Slots) -> int:
        return self._attempts - slots.last

    def redo_up_to(self, slots: Slots) -> float:
        return self._attempts

    def most_new(self, slots: Slots) -> int:
        return max(0, self._attempts - slots.last)


class FirstSuccess(Fixed):
    """A trial ends at its first success, or at its number of attempts."""

    def allowed(self, slots: Slots) -> int:
        return min(self.most_new(slots), _without_overrun(slots))

    def most_new(self, slots: Slots) -> int:
        return 0 if _successes(slots) else super().most_new(slots)


class Unbroken(Policy):
    """After a pilot on every trial, the rest of the total goes to those with fewest successes."""

    def __init__(self, trials: Sequence[Slots], attempts: int, pilot: int) -> None:
        super().__init__(trials)
        self._pilot = min(pilot, attempts)
        self._spare = sum(attempts - max(slots.last, self._pilot) for slots in trials)
        self._fewest = min(map(_successes, trials))

    def allowed(self, slots: Slots) -> int:
        if slots.last < self._pilot:
            return self._pilot - slots.last
        if _successes(slots) > self._fewest:
            return 0
        return min(self._spare, _without_overrun(slots))

    def redo_up_to(self, slots: Slots) -> float:
        return math.inf

    def most_new(self, slots: Slots) -> float:
        """The spare attempts are taken to be spread evenly."""
        return max(0, self._pilot - slots.last) + max(0, self._spare) / len(self.trials)

    def sent(self, slots: Slots, size: int) -> None:
        if slots.last >= self._pilot:
            self._spare -= size

    def advance(self, idle: bool) -> bool:
        if not idle or self._spare < 1:
            return False
        self._fewest = min(map(_successes, self.trials))
        return True


def allocate(allocation: Allocation, trials: Sequence[Slots], attempts: int, pilot: int) -> Policy:
    """The policy that a spec calls by this name."""
    if allocation == "unbroken":
        return Unbroken(trials, attempts, pilot)
    return (Fixed if allocation == "fixed" else FirstSuccess)(trials, attempts)


def _successes(slots: Slots) -> int:
    """The trial's fewest successes under any judge, so that no judge's cell stops early."""
    return min(slots.trial.successes)


def _without_overrun(slots: Slots) -> int:
    return max(1, slots.last // _OVERRUN) - slots.in_flight
