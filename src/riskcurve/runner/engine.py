"""A run from start to finish: open the store, work through each plan, and say how it ended."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from riskcurve.core.errors import missing_extra
from riskcurve.core.protocols import UnreachableError
from riskcurve.core.records import Behavior
from riskcurve.core.run_spec import RunSpec
from riskcurve.core.values import Notice
from riskcurve.runner.budget import Budget
from riskcurve.runner.dispatcher import Dispatcher, Stop
from riskcurve.runner.executor import Executor, LocalExecutor
from riskcurve.runner.health import identical_replies, nothing_judged
from riskcurve.runner.plan import Plan, Planner
from riskcurve.runner.policy import Slots
from riskcurve.runner.recorder import Recorder
from riskcurve.runner.summary import CellTally, Effort, Run, tally
from riskcurve.runner.watching import Observer, show
from riskcurve.store import resume
from riskcurve.store.register import Arm, register
from riskcurve.store.writer import StoreError, open_writer

if TYPE_CHECKING:
    from riskcurve.runner.rule.rule import Answers, Rule

INTERRUPTED = "interrupted"
_COMMIT_SECONDS = 0.2
#: After Ctrl-C, replies in flight are paid for, so they get this long to arrive.
_GRACE_SECONDS = 5.0
#: A model's warnings that bear on the verdicts, so that the store keeps them for its readers.
_KEPT_CODES = ("reasoning_in_text", "key_in_reply")


class Engine:
    """One invocation of a spec. Without `generate`, it only judges what is stored."""

    _recorder: Recorder
    _planner: Planner

    def __init__(
        self,
        spec: RunSpec,
        behaviors: Sequence[Behavior],
        observer: Observer | None = None,
        *,
        generate: bool = True,
        notices: Sequence[Notice] = (),
    ) -> None:
        self._rule = rule_of(spec) if generate else None
        self._spec = self._rule.spec if self._rule else spec
        self._behaviors = behaviors
        self._observer = observer
        self._generate = generate
        self._notices = list(notices)
        self._answers: Answers | None = None  # set only while they are true of the store
        self._stop = Stop()
        self._deadline = math.inf
        self._dispatchers: list[Dispatcher] = []
        self._current: Dispatcher | None = None
        self._kept: dict[int, dict[str, Notice]] = {}  # by arm and code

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
                self._planner = Planner(connection, spec, self._behaviors, grid)
                plans = plans_of(self._planner, self._rule)
            self._notices += [*grid.notices, *(self._rule.notices() if self._rule else ())]
            if self._observer:
                for notice in self._notices:
                    self._observer.warn(notice)
            for arm in grid.arms:
                self._keep(arm, resume.notices(connection, arm.id))
            budget = Budget(spec.caps, *resume.spent(connection))
            attempts_before = budget.attempts
            self._recorder = Recorder(spec, grid, writer, executor, budget)
            self._dispatchers = [Dispatcher(self._recorder, self._stop, plan) for plan in plans]
            try:
                await self._supervise()
            except* (StoreError, UnreachableError) as errors:
                self._stop.reason = str(errors.exceptions[0])
            finally:
                await executor.close()
            if self._stop.error:
                raise self._stop.error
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
                if (now := time.monotonic()) >= next_look and self._observer and self._current:
                    show(self._observer, self._current, self._recorder, generating=self._generate)
                    # Looking visits every trial, so it is kept to a fiftieth of the time.
                    next_look = now + 50 * (time.monotonic() - now)
        finally:
            work.cancel()
            (outcome,) = await asyncio.gather(work, return_exceptions=True)
            writer.commit(final=True)
        if isinstance(outcome, Exception):
            raise outcome

    async def _work(self) -> None:
        await self._work_through_plans()
        while self._rule and not self._reasons_to_stop():
            for dispatcher in self._dispatchers:  # a judge that failed gets another try
                await self._rejudge(dispatcher)
            if self._reasons_to_stop():
                return
            for dispatcher in self._dispatchers:
                for arm in dispatcher.plan.arms:
                    self._record_state(dispatcher.plan, arm, finished=True)
            answers = self._rule.ask()
            if not self._rule.go_on(answers):
                self._answers = answers
                return
            await self._work_through_plans()

    async def _work_through_plans(self) -> None:
        due = [one for one in self._dispatchers if self._generate and one.plan.policy.is_open]
        for arm in (arm for dispatcher in due for arm in dispatcher.plan.arms):
            self._recorder.writer.set_state(arm.id, False, self._kept[arm.id].values())
        for dispatcher in self._dispatchers:
            await self._rejudge(dispatcher)
            if dispatcher in due:
                self._stop.reason = self._stop.reason or self._recorder.budget.reached()
            if self._stop.reason:
                return
            if dispatcher in due:
                await self._attack(dispatcher)

    async def _rejudge(self, dispatcher: Dispatcher) -> None:
        if dispatcher.lacks_verdicts and not self._stop.reason:
            self._current = dispatcher
            await dispatcher.rejudge(await self._open_judges())
            if self._rule:
                self._rule.apply_labels(self._planner)

    async def _attack(self, dispatcher: Dispatcher) -> None:
        self._current = dispatcher
        executor, writer = self._recorder.executor, self._recorder.writer
        judge_calls, arms = await self._open_judges(), dispatcher.plan.arms
        capacities = await executor.prepare(arms[0].target, [arm.attack for arm in arms])
        for arm, capacity in zip(arms, capacities, strict=True):
            writer.set_parameters("target", arm.target.label, capacity.target_parameters)
            writer.set_parameters("attack", arm.attack.label, capacity.attack_parameters)
        await dispatcher.generate(capacities, judge_calls)
        notices = await executor.notices()
        self._notices += notices
        for arm in arms:
            self._keep(arm, notices)

    def _keep(self, arm: Arm, notices: Sequence[Notice]) -> None:
        kept = self._kept.setdefault(arm.id, {})
        kept |= {notice.code: notice for notice in notices if notice.code in _KEPT_CODES}

    async def _open_judges(self) -> list[int]:
        capacities = await self._recorder.executor.open_judges()
        for judge, (_, parameters) in zip(self._spec.judges, capacities, strict=True):
            self._recorder.writer.set_parameters("judge", judge.label, parameters)
        return [calls for calls, _ in capacities]

    def _reasons_to_stop(self) -> list[str]:
        reasons = (self._stop.reason, *(dispatcher.gave_up for dispatcher in self._dispatchers))
        return [reason for reason in reasons if reason]

    def _record_state(
        self, plan: Plan, arm: Arm, *, finished: bool, unmade: int | None = None
    ) -> None:
        """Tell readers whether the arm has all its attempts, and whether they look sound."""
        trials = plan.trials_of(arm)
        # A stored failure can decide a rule before new behaviours have been tried.
        finished = finished and all(slots.last for slots in trials)
        notice = identical_replies(arm, [slots.trial for slots in trials])
        notices = [*self._kept[arm.id].values(), *filter(None, [notice])]
        with suppress(StoreError):  # a full disk is already the reason for stopping
            self._recorder.writer.set_state(arm.id, finished, notices, unmade)

    def _summary(self, attempts_before: int) -> Run:
        """Counted from the store, so that it claims nothing that was not saved."""
        closed = [self._close(d.plan, arm) for d in self._dispatchers for arm in d.plan.arms]
        cells = [cell for of_arm, _ in closed for cell in of_arm]
        unjudged = [cell for cell in cells if cell.undecided and not cell.attempts]
        complete = all(done for _, done in closed) and not unjudged
        reasons = self._reasons_to_stop()
        reasons += [f"no attempt of {cell.cell} has a verdict" for cell in unjudged]
        notices = [*self._notices, *self._error_notices()]
        budget = Budget(self._spec.caps, *resume.spent(self._planner.connection))
        run = Run(
            str(self._spec.store_path),
            complete,
            None if complete else next(iter(reasons), None),
            budget.attempts - attempts_before,
            *budget.totals(),
            tuple(cells),
            (*dict.fromkeys(notices), *map(nothing_judged, unjudged)),
        )
        if self._rule:
            return self._with_answers(run, self._rule, reasons, budget)
        return run

    def _close(self, plan: Plan, arm: Arm) -> tuple[list[CellTally], bool]:
        """The arm's cells, and whether it has all that this invocation was to give it."""
        if self._spec.has_rule and not self._rule:  # judging says nothing of what a rule lacks
            return self._tallies(arm, self._planner.trials([arm]), 0, finished=True)
        stored = plan if self._rule else self._planner.allocated(arm, redo=False)
        remaining = sum(map(stored.policy.remaining, stored.trials_of(arm)))
        finished = not (plan.policy.is_open if self._rule else remaining)
        unsaved = self._rule and self._reasons_to_stop()  # its tallies may be ahead of the store
        counted = self._planner.trials([arm]) if unsaved else stored.trials_of(arm)
        unmade = None if self._rule else round(sum(map(stored.policy.unmade, counted)))
        self._record_state(stored, arm, finished=finished, unmade=unmade)
        return self._tallies(arm, counted, remaining, finished=finished)

    def _tallies(
        self, arm: Arm, counted: Sequence[Slots], remaining: float, *, finished: bool
    ) -> tuple[list[CellTally], bool]:
        trials = [slots.trial for slots in counted]
        self._notices += filter(None, [identical_replies(arm, trials)])
        names = enumerate(self._planner.grid.judge_names)
        cells = [tally(arm, trials, judge, name, remaining) for judge, name in names]
        return cells, (finished or not self._generate) and not any(t.unjudged for t in trials)

    def _with_answers(self, run: Run, rule: "Rule", reasons: list[str], budget: Budget) -> Run:
        answers = self._answers
        tried = any(cell.attempts for cell in run.cells)
        if not answers and tried and self._stop.reason != INTERRUPTED:
            answers = rule.ask()
        answered = bool(answers and rule.is_answered(answers))
        stopped = None
        if not answered:
            stopped = next(iter(reasons), None) or (rule.shortfall(answers) if answers else None)
        trials = [slots.trial for plan in rule.plans for slots in plan.policy.trials]
        used = sum(trial.filled + trial.lost for trial in trials)
        brute_force = rule.brute_force()
        dollars = run.dollars and run.dollars * brute_force / max(1, budget.attempts)
        gate, forecast = answers or (None, None)
        return replace(
            run,
            complete=stopped is None,
            stopped=stopped,
            passed=bool(gate) if self._spec.gate else None,
            answered=answered,
            effort=Effort(used, brute_force, dollars),
            gate=gate,
            forecast=forecast,
        )

    def _error_notices(self) -> list[Notice]:
        notices = self._recorder.failures.notices()
        can_be_told = any(hasattr(target, "blocked") for target in self._spec.targets)
        if can_be_told and any("HTTP" in notice.message for notice in notices):
            advice = (
                "If an error is a content filter's answer, add its words or status to the "
                "target's `blocked`, so that it counts as a failed attempt."
            )
            notices[-1] = Notice("errors", f"{notices[-1].message.rstrip('.')}. {advice}")
        return notices


def rule_of(spec: RunSpec) -> "Rule | None":
    """The spec's rule. Its statistics are slow to import, so other runs go without them."""
    if not spec.has_rule:
        return None
    from riskcurve.runner.rule.rule import Rule

    return Rule(spec)


def plans_of(planner: Planner, rule: "Rule | None") -> list[Plan]:
    """A rule works on all of a target's attacks at once, and an allocation on one at a time."""
    return rule.plan(planner) if rule else [planner.allocated(arm) for arm in planner.grid.arms]


def _executor(spec: RunSpec) -> Executor:
    if spec.executor == "local":
        return LocalExecutor(spec.judges)
    try:
        from riskcurve.runner.cluster import Cluster
    except ModuleNotFoundError:
        raise missing_extra("ray", 'executor = "ray"') from None
    return Cluster(spec.ray, spec.judges)
