"""Handing out the attempts that a policy allows, to one trial after another."""

import bisect
import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from riskcurve.runner.policy import Policy, Slots

#: A trial's attempts go out in blocks, so that a server finds their prompt in its prefix cache.
#: Blocks grow to this size from one, so that a run stopped early has tried all about equally.
_LONGEST_BLOCK = 64


class Job(NamedTuple):
    """Attempts of one trial that can share a call."""

    slots: Slots
    numbers: range
    again: bool  # they were handed out before, in this run or an earlier one


class Schedule:
    """Hands out jobs. An attempt is never in flight twice, or sent after it has a verdict."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.in_flight = 0
        self._queue = deque(policy.trials)
        self._waiting: set[Slots] = set()  # out of the queue, since nothing is allowed them now
        self._block = 0  # what is left of the first trial's turn
        self._handed_out = sum(slots.last for slots in policy.trials)

    def has_work(self) -> bool:
        """Whether anything can go out now. If not, and none is in flight, nothing ever will."""
        return self._next_size() > 0

    def take(self, samples: Sequence[int], room: float = math.inf) -> Job | None:
        """The next job. `samples` is each attack's largest, and `room` is what the caps leave."""
        size = self._next_size()
        if size < 1:
            return None
        slots = self._queue[0]
        size = min(size, samples[slots.attack])
        if self._block < 1:
            self._block = min(_LONGEST_BLOCK, slots.last // 4)
        if room < max(size, self._block) * len(self.policy.trials):
            # Whole batches would give the first trials everything, and the last ones nothing.
            level = int(self._handed_out + room) // len(self.policy.trials)
            size = min(size, int(room), max(1, level - slots.last))
            self._block = min(self._block, level - slots.last)
        self._block -= size
        if self._block < 1:
            self._queue.rotate(-1)
        return self._hand_out(slots, size)

    def finish(self, job: Job, unfilled: Sequence[int] = (), *, failed: bool = False) -> None:
        """Note that a job has ended, once its verdicts are in its trial's tallies.

        `unfilled` are its attempts that have no verdict and could get one if sent again.
        """
        slots = job.slots
        slots.in_flight -= len(job.numbers)
        self.in_flight -= len(job.numbers)
        if self.policy.tries > 1:
            for number in unfilled:
                self._reopen(slots, number)
        if failed and slots.adaptive and not (slots.open or slots.trial.unjudged):
            slots.halted = True  # its next step needs this one
        self.policy.answered(slots)
        if slots in self._waiting:
            self._waiting.remove(slots)
            # An adaptive trial goes straight on, so that few histories are held at once.
            self._queue.insert(0 if slots.adaptive else len(self._queue), slots)

    def look_again(self) -> None:
        """Put every trial back in the queue, since what it is allowed may have changed."""
        self._waiting.clear()
        self._queue.clear()
        self._queue.extend(self.policy.trials)

    def leave_open(self, attack: int) -> None:
        """Leave the attack's open attempts to a later run."""
        for slots in self.policy.trials:
            if slots.attack == attack:
                slots.halted |= slots.adaptive and bool(slots.open)
                slots.open = []

    def _next_size(self) -> int:
        """Bring to the front a trial that may be sent something, and say how much."""
        queue = self._queue
        while queue or self._advance():
            if (size := self._allowed(queue[0])) > 0:
                return size
            self._waiting.add(queue.popleft())
            self._block = 0
        return 0

    def _advance(self) -> bool:
        if self.policy.advance(idle=not self.in_flight):
            self.look_again()
        return bool(self._queue)

    def _allowed(self, slots: Slots) -> int:
        if slots.halted or (slots.adaptive and (slots.in_flight or slots.trial.unjudged)):
            return 0
        size = self._to_redo(slots) if slots.open else 0
        size = size or self.policy.allowed(slots)
        return min(size, 1) if slots.adaptive else size

    def _to_redo(self, slots: Slots) -> int:
        first = slots.open[0]
        return max(0, int(min(first.stop, self.policy.redo_up_to(slots) + 1)) - first.start)

    def _hand_out(self, slots: Slots, size: int) -> Job:
        slots.in_flight += size
        self.in_flight += size
        if slots.open and self._to_redo(slots):
            first = slots.open[0]
            slots.open[:1] = [first[size:]] if len(first) > size else []
            return Job(slots, first[:size], True)
        self.policy.sent(slots, size)
        self._handed_out += size
        slots.last += size
        return Job(slots, range(slots.last - size + 1, slots.last + 1), False)

    def _reopen(self, slots: Slots, number: int) -> None:
        slots.tries[number] = slots.tries.get(number, 0) + 1
        slots.halted |= slots.tries[number] >= self.policy.tries
        bisect.insort(slots.open, range(number, number + 1), key=lambda numbers: numbers.start)
