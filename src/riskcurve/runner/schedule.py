"""Which attempt comes next. It holds a few numbers for each trial, and none for each attempt."""

import sqlite3
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from riskcurve.core.records import Behavior
from riskcurve.core.run_spec import RunSpec
from riskcurve.core.specs import Allocation
from riskcurve.store.register import Arm, Grid
from riskcurve.store.resume import Trial, load_trials, open_slots

#: A trial's attempts go out in blocks, so that a server finds their prompt in its prefix cache.
#: Blocks grow to this size from one, so that a run stopped early has tried all about equally.
_LONGEST_BLOCK = 64
#: Where a success ends a trial, at most one in this many of its attempts is bought after it.
_OVERRUN = 10


@dataclass(slots=True)
class Queue:
    """One trial's attempts that are yet to go out."""

    trial: Trial
    gaps: list[range]  # left by errors and kills; they go first
    last: int  # the highest attempt handed out
    block: int = 0  # what is left of its turn
    flying: int = 0
    parked: bool = False  # out of the line until one of its attempts lands
    halted: bool = False  # an adaptive trial cannot pass an error

    @property
    def successes(self) -> int:
        """The fewest that any judge saw: stopping sooner would cut a stricter judge short."""
        return min(self.trial.successes)


class Job(NamedTuple):
    """Attempts of one trial that can share a call."""

    queue: Queue
    numbers: range
    again: bool  # it fills a gap


class Schedule:
    """Hands out each unfilled attempt of one arm at most once."""

    def __init__(
        self,
        trials: Sequence[tuple[Trial, list[range]]],
        allocation: Allocation,
        attempts: int,
        min_attempts: int,
        adaptive: bool,
    ) -> None:
        self._allocation = allocation
        self._attempts = attempts
        self._adaptive = adaptive
        self._pilot = min(min_attempts, attempts) if allocation == "unbroken" else 0
        self._queues = [Queue(trial, self._owed(gaps), trial.last) for trial, gaps in trials]
        self._line = deque(self._queues)
        self._flying = 0
        # Under `unbroken`: the shared total still free, and the fewest successes of any trial.
        self._spare = sum(attempts - max(queue.last, self._pilot) for queue in self._queues)
        self._fewest = min(queue.successes for queue in self._queues)

    def take(self, most: int) -> Job | None:
        """Up to `most` attempts. None means nothing now, and nothing ever if none is in flight."""
        line = self._line
        while line or self._favour_least_broken():
            queue = line[0]
            size = min(most, self._room(queue))
            if size < 1:
                line.popleft().parked = True
                continue
            if queue.block < 1:
                queue.block = min(_LONGEST_BLOCK, queue.last // 4)
            job = self._hand_out(queue, size)
            queue.block -= len(job.numbers)
            if queue.block < 1:
                line.rotate(-1)
            return job
        return None

    def land(self, job: Job, failed: bool) -> None:
        """Note that a job has ended, once its verdicts are counted in its trial."""
        queue = job.queue
        queue.flying -= len(job.numbers)
        self._flying -= len(job.numbers)
        queue.halted = failed and self._adaptive
        if queue.parked:
            queue.parked = False
            # An adaptive trial goes straight on, so that few histories are held at once.
            self._line.insert(0 if self._adaptive else len(self._line), queue)

    def skip_gaps(self) -> None:
        """Leave the slots that an earlier run left open to a later one."""
        for queue in self._queues:
            queue.halted |= self._adaptive and bool(queue.gaps)
            queue.gaps = []

    def is_over(self, queue: Queue) -> bool:
        """Whether a trial that stops at its first success will get no more attempts."""
        return queue.halted or not (queue.gaps or self._own(queue))

    def remaining(self) -> list[float]:
        """For each trial, the most attempts still to go out. A shared total is spread evenly."""
        share = max(0, self._spare) / len(self._queues) if self._allocation == "unbroken" else 0
        return [sum(map(len, queue.gaps)) + self._own(queue) + share for queue in self._queues]

    def _owed(self, gaps: list[range]) -> list[range]:
        if self._allocation == "unbroken":
            return gaps
        return [cut for gap in gaps if (cut := range(gap.start, min(gap.stop, self._attempts + 1)))]

    def _own(self, queue: Queue) -> int:
        """New attempts that the trial is due, apart from the shared total."""
        if self._allocation == "first_success" and queue.successes:
            return 0
        return max(0, (self._pilot or self._attempts) - queue.last)

    def _room(self, queue: Queue) -> int:
        if self._adaptive and (queue.flying or queue.trial.unjudged or queue.halted):
            return 0
        if queue.gaps:
            return 1 if self._adaptive else len(queue.gaps[0])
        own = self._own(queue)
        if self._allocation == "fixed" or (self._pilot and own):
            return own
        if self._pilot and queue.successes <= self._fewest:
            own = self._spare
        return min(own, 1 if self._adaptive else max(1, queue.last // _OVERRUN) - queue.flying)

    def _hand_out(self, queue: Queue, size: int) -> Job:
        queue.flying += size
        self._flying += size
        if queue.gaps:
            gap = queue.gaps[0]
            queue.gaps[:1] = [gap[size:]] if len(gap) > size else []
            return Job(queue, gap[:size], True)
        if queue.last >= self._pilot:
            self._spare -= size
        queue.last += size
        return Job(queue, range(queue.last - size + 1, queue.last + 1), False)

    def _favour_least_broken(self) -> bool:
        """Once every trial has more successes than the last bar, raise it and spend on."""
        if not self._pilot or self._flying or self._spare < 1:
            return False
        self._fewest = min(queue.successes for queue in self._queues)
        for queue in self._queues:
            queue.parked = False
        self._line.extend(self._queues)
        return True


def plan_arm(
    connection: sqlite3.Connection,
    spec: RunSpec,
    behaviors: Sequence[Behavior],
    arm: Arm,
    grid: Grid,
    redo: bool = False,
) -> tuple[list[Trial], Schedule]:
    """The arm's trials as the store has them, and the schedule of what they lack."""
    trials = load_trials(connection, arm.id, grid, behaviors, spec.seeds)
    return trials, Schedule(
        [(trial, open_slots(connection, trial, grid, redo=redo)) for trial in trials],
        spec.allocation_of(arm.attack),
        spec.attempts_of(arm.attack),
        spec.min_attempts,
        arm.attack.design == "adaptive",
    )
