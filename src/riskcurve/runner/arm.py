"""Working through one target and attack, in lanes that each take one job after another."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from riskcurve.core.errors import InputError
from riskcurve.core.protocols import UnreachableError
from riskcurve.core.records import Failure, Step
from riskcurve.runner.executor import Capacity
from riskcurve.runner.recorder import Recorder
from riskcurve.runner.schedule import Job, Schedule
from riskcurve.store.register import Arm
from riskcurve.store.resume import Trial

#: Verdicts that may wait for a commit when the judge takes one reply at a time.
_QUICK_VERDICTS = 1000

_Stored = tuple[Trial, int]


@dataclass
class Stop:
    """Why the run starts nothing new. What is in flight is still saved."""

    reason: str | None = None
    refusal: InputError | None = None  # raised once it has been


class ArmRun:
    """One arm's part of a run."""

    def __init__(
        self, recorder: Recorder, stop: Stop, arm: Arm, trials: list[Trial], schedule: Schedule
    ) -> None:
        self.arm = arm
        self.trials = trials
        self.schedule = schedule
        self.flying = 0
        self.judging = 0  # of those in flight, the ones whose reply is stored already
        self.gave_up: str | None = None
        self._recorder = recorder
        self._stop = stop
        self._behaviors = len({trial.behavior.id for trial in trials})
        self._has_worked = any(trial.replies > trial.unjudged for trial in trials)
        self._retrying = True  # whether slots that an earlier run left open are still tried
        self._histories: dict[int, list[Step]] = {}
        self._landed = asyncio.Event()
        self._round = 1  # rows that may wait for a commit
        self._judging_overlaps = False

    async def rejudge(self, judge_calls: Sequence[int]) -> None:
        """Give each stored reply the verdicts that it lacks."""
        calls = max(judge_calls)
        self._round = calls if calls > 1 else _QUICK_VERDICTS
        stored = ((trial, n) for trial in self.trials for n in self._recorder.unjudged(trial))
        await self._in_lanes(calls, self._rejudge_lane, stored)

    async def generate(self, capacity: Capacity, judge_calls: Sequence[int]) -> None:
        """Fill the schedule, as far as caps and failures allow."""
        self._round = capacity.calls * capacity.samples
        # Replies that wait for a slow judge get lanes of their own, so the target stays busy.
        judging = sum(calls for calls in judge_calls if calls > 1)
        self._judging_overlaps = judging > 0
        # Old replies on which a judge keeps failing must not hold up new attempts for ever.
        self.gave_up = None
        self._recorder.budget.forget_mean_cost()
        lanes = capacity.calls + math.ceil(judging / capacity.samples)
        await self._in_lanes(lanes, self._lane, capacity.samples)

    async def _in_lanes(
        self, lanes: int, work: Callable[..., Coroutine[Any, Any, None]], *arguments: Any
    ) -> None:
        async def lane() -> None:
            try:
                await work(*arguments)
            except (UnreachableError, InputError) as error:
                self._stop.reason = self._stop.reason or str(error)
                if isinstance(error, InputError):
                    self._stop.refusal = self._stop.refusal or error
            finally:
                self._landed.set()

        self._recorder.failures.reset()
        async with asyncio.TaskGroup() as group:
            for _ in range(lanes):
                group.create_task(lane())
        self._recorder.writer.commit()

    async def _lane(self, samples: int) -> None:
        budget = self._recorder.budget
        while not (self._stop.reason or self.gave_up):
            room = budget.room(self.flying)
            job = self.schedule.take(int(min(samples, room))) if room >= 1 else None
            if job:
                await self._do(job)
                if self._round_is_full():
                    await self._commit()
            elif self.flying:
                self._landed.clear()
                await self._landed.wait()
            else:
                if room < 1 and any(self.schedule.remaining()):
                    self._stop.reason = budget.reached()
                return

    async def _do(self, job: Job) -> None:
        trial, numbers = job.queue.trial, job.numbers
        steps = self._history(trial) if self.arm.attack.design == "adaptive" else None
        self.flying += len(numbers)
        failure = None
        # A server may return fewer choices than it was asked for.
        while numbers and not self._stop.reason:
            made = await self._recorder.make(self.arm, trial, numbers, steps, again=job.again)
            failure = next(filter(None, (one.failure for one in made)), None)
            numbers = numbers[len(made) :]
            self.flying -= len(made)
            self._watch(trial, failure, again=job.again)
        self.schedule.land(job, failure is not None)
        if steps is not None and self.schedule.is_over(job.queue):
            del self._histories[trial.id]
        self._landed.set()

    def _history(self, trial: Trial) -> list[Step]:
        if trial.id not in self._histories:
            self._histories[trial.id] = self._recorder.history(trial)
        return self._histories[trial.id]

    async def _rejudge_lane(self, replies: Iterator[_Stored]) -> None:
        for stored in replies:
            self._stop.reason = self._stop.reason or self._recorder.budget.reached(judging=True)
            if self._stop.reason or self.gave_up:
                return
            self._watch(stored[0], (await self._recorder.rejudge(*stored)).failure)
            if self._round_is_full():
                await self._commit()

    def _watch(self, trial: Trial, failure: Failure | None, *, again: bool = False) -> None:
        """Give up on the arm if failures look like an outage, and not like a few bad inputs."""
        failures = self._recorder.failures
        if failure is None:
            self._has_worked = True
            failures.reset()
        elif (failure.rejected and self._has_worked) or (again and not self._retrying):
            return
        elif failures.is_outage(trial.behavior.id, self._behaviors):
            if again and self._has_worked:
                # What failed before may always fail, so new attempts decide.
                self._retrying = False
                self.schedule.skip_gaps()
                failures.reset()
            else:
                self.gave_up = f"{self.arm.name} failed again and again ({failure.message})"

    def _round_is_full(self) -> bool:
        return self._recorder.writer.waiting >= self._round

    async def _commit(self) -> None:
        self._recorder.writer.commit()
        await asyncio.sleep(0)  # work that never waits would shut out Ctrl-C and the progress bar
