"""A run from start to finish: open the store, work through each arm, and say how it ended."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from riskcurve.core.errors import missing_extra
from riskcurve.core.protocols import UnreachableError
from riskcurve.core.records import Behavior
from riskcurve.core.run_spec import RunSpec
from riskcurve.core.values import Notice
from riskcurve.runner.arm import ArmRun, Stop
from riskcurve.runner.budget import Budget
from riskcurve.runner.executor import Executor, LocalExecutor
from riskcurve.runner.health import identical_replies, nothing_judged
from riskcurve.runner.recorder import Recorder
from riskcurve.runner.schedule import plan_arm
from riskcurve.runner.summary import CellTally, Run, spend, standing, tally
from riskcurve.store import resume
from riskcurve.store.register import Arm, register
from riskcurve.store.writer import StoreError, open_writer

INTERRUPTED = "interrupted"
_COMMIT_SECONDS = 0.2
#: After Ctrl-C, replies in flight are paid for, so they get this long to arrive.
_GRACE_SECONDS = 5.0
_REPLIES_TO_WARN = 4


class Observer(Protocol):
    """Shows a run's progress."""

    def update(self, title: str, done: int, total: int, detail: str) -> None: ...

    def warn(self, notice: Notice) -> None: ...


class Engine:
    """One invocation of a spec. Without `generate`, it only judges what is stored."""

    _recorder: Recorder

    def __init__(
        self,
        spec: RunSpec,
        behaviors: Sequence[Behavior],
        observer: Observer | None = None,
        generate: bool = True,
    ) -> None:
        self._spec = spec
        self._behaviors = behaviors
        self._observer = observer
        self._generate = generate
        self._stop = Stop()
        self._deadline = math.inf
        self._runs: list[ArmRun] = []
        self._current: ArmRun | None = None
        self._notices: list[Notice] = []

    def interrupt(self) -> None:
        """Stop starting attempts. A second call also gives up on those in flight."""
        self._deadline = time.monotonic() + (_GRACE_SECONDS if self._deadline == math.inf else 0)
        self._stop.reason = INTERRUPTED

    async def run(self) -> Run:
        """Do what is left of the spec."""
        spec, executor = self._spec, _executor(self._spec)
        with open_writer(spec.store_path, spec.keep_replies) as writer:
            with writer.transaction() as connection:
                grid = register(connection, spec, self._behaviors)
            self._notices += grid.notices
            for notice in grid.notices:
                self._warn(notice)
            budget = Budget(spec.caps, *resume.spent(connection))
            attempts_before = budget.attempts
            self._recorder = Recorder(spec, grid, writer, executor, budget)
            for arm in grid.arms:
                plan = plan_arm(connection, spec, self._behaviors, arm, grid, redo=True)
                self._runs.append(ArmRun(self._recorder, self._stop, arm, *plan))
            try:
                await self._supervise()
            except* (StoreError, UnreachableError) as errors:
                self._stop.reason = str(errors.exceptions[0])
            finally:
                await executor.close()
            if self._stop.refusal:
                raise self._stop.refusal
            return self._summary(attempts_before)

    async def _supervise(self) -> None:
        """Beside the work: commit what waits, show progress, and heed Ctrl-C."""
        writer = self._recorder.writer
        work = asyncio.create_task(self._work())
        next_look = 0.0
        try:
            while not work.done() and time.monotonic() < self._deadline:
                await asyncio.wait([work], timeout=_COMMIT_SECONDS)
                writer.commit()
                if (now := time.monotonic()) >= next_look:
                    self._show()
                    # Looking visits every trial, so it is kept to a fiftieth of the time.
                    next_look = now + 50 * (time.monotonic() - now)
        finally:
            work.cancel()
            (outcome,) = await asyncio.gather(work, return_exceptions=True)
            writer.commit(final=True)
        if isinstance(outcome, Exception):
            raise outcome

    async def _work(self) -> None:
        due = [run for run in self._runs if self._generate and any(run.schedule.remaining())]
        for run in due:
            self._recorder.writer.set_state(run.arm.id, False, [])
        for run in self._runs:
            self._current = run
            if not self._stop.reason and any(trial.unjudged for trial in run.trials):
                await run.rejudge(await self._open_judges())
            if run in due:
                self._stop.reason = self._stop.reason or self._recorder.budget.reached()
            if self._stop.reason:
                return
            if run in due:
                await self._attack(run)
            self._show()

    async def _attack(self, run: ArmRun) -> None:
        executor, writer, arm = self._recorder.executor, self._recorder.writer, run.arm
        judge_calls = await self._open_judges()
        (capacity,) = await executor.prepare(arm.target, [arm.attack])
        writer.set_parameters("target", arm.target.label, capacity.target_parameters)
        writer.set_parameters("attack", arm.attack.label, capacity.attack_parameters)
        await run.generate(capacity, judge_calls)
        self._notices += await executor.notices()

    async def _open_judges(self) -> list[int]:
        capacities = await self._recorder.executor.open_judges()
        for judge, (_, parameters) in zip(self._spec.judges, capacities, strict=True):
            self._recorder.writer.set_parameters("judge", judge.label, parameters)
        return [calls for calls, _ in capacities]

    def _show(self) -> None:
        run = self._current
        if not (self._observer and run):
            return
        cell = tally(self._spec, run.arm, run.trials, run.schedule, 0)
        if self._generate:
            done = sum(trial.filled for trial in run.trials)
            total = done + cell.remaining + run.flying - self._recorder.judging
        else:
            done = sum(trial.replies - trial.unjudged for trial in run.trials)
            total = done + sum(trial.unjudged for trial in run.trials)
        detail = f"{standing(cell)}; {spend(*self._recorder.budget.totals())}"
        self._observer.update(run.arm.name, done, total, detail)
        # Said early, so that a user can stop a run that would tell them nothing.
        if done < total / 2:
            for errors in self._recorder.failures.notices()[:1]:
                self._warn(Notice(errors.code, f"So far, {errors.message}"))
        if _REPLIES_TO_WARN * len(run.trials) <= done < total / 2:
            if notice := identical_replies(run.arm, run.trials):
                self._warn(notice)
            if cell.undecided and not cell.attempts:
                self._warn(nothing_judged(cell))

    def _warn(self, notice: Notice) -> None:
        if self._observer:
            self._observer.warn(notice)

    def _summary(self, attempts_before: int) -> Run:
        """Counted from the store, so that it claims nothing that was not saved."""
        tallies = [self._close_arm(run.arm) for run in self._runs]
        cells = [cell for of_arm, _ in tallies for cell in of_arm]
        unjudged = [cell for cell in cells if cell.undecided and not cell.attempts]
        complete = all(done for _, done in tallies) and not unjudged
        reasons = [
            self._stop.reason,
            *(run.gave_up for run in self._runs),
            *(f"no attempt of {cell.cell} has a verdict" for cell in unjudged),
        ]
        notices = [*self._notices, *self._recorder.failures.notices()]
        budget = Budget(self._spec.caps, *resume.spent(self._recorder.writer.connection))
        return Run(
            str(self._spec.store_path),
            complete,
            None if complete else next(filter(None, reasons), None),
            budget.attempts - attempts_before,
            *budget.totals(),
            tuple(cells),
            (*dict.fromkeys(notices), *map(nothing_judged, unjudged)),
        )

    def _close_arm(self, arm: Arm) -> tuple[list[CellTally], bool]:
        """The arm's cells, and whether it has all that this invocation was to give it."""
        spec, writer, grid = self._spec, self._recorder.writer, self._recorder.grid
        trials, schedule = plan_arm(writer.connection, spec, self._behaviors, arm, grid)
        notices = [notice] if (notice := identical_replies(arm, trials)) else []
        self._notices += notices
        finished = not any(schedule.remaining())
        with suppress(StoreError):  # a full disk is already the reason for stopping
            writer.set_state(arm.id, finished, notices)
        done = (finished or not self._generate) and not any(trial.unjudged for trial in trials)
        return [
            tally(spec, arm, trials, schedule, index) for index in range(len(grid.judges))
        ], done


def _executor(spec: RunSpec) -> Executor:
    if spec.executor == "local":
        return LocalExecutor(spec.judges)
    try:
        from riskcurve.runner.cluster import Cluster
    except ModuleNotFoundError:
        raise missing_extra("ray", 'executor = "ray"') from None
    return Cluster(spec.ray, spec.judges)
