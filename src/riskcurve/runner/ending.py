"""Building a run's result, from only what the store has saved."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from riskcurve.core.run_spec import RunSpec
from riskcurve.core.values import Notice
from riskcurve.runner.arm_states import ArmStates
from riskcurve.runner.budget import Budget
from riskcurve.runner.plan import Plan, Planner
from riskcurve.runner.policy import Slots
from riskcurve.runner.summary import CellTally, Effort, Run, nothing_judged, tally
from riskcurve.store import resume
from riskcurve.store.register import Arm

if TYPE_CHECKING:
    from riskcurve.runner.rule.rule import Answers, Rule

INTERRUPTED = "interrupted"


@dataclass
class Ending:
    """Gathers each arm as it is closed, and then gives the result."""

    planner: Planner
    states: ArmStates
    reasons: list[str]  # why the run stopped early, the first being the one to give
    notices: list[Notice]
    _cells: list[CellTally] = field(default_factory=list)
    _complete: bool = True
    _stored_attempts: int = 0

    def close_allocated(self, arm: Arm, *, generating: bool) -> None:
        _, policy = self.planner.allocated(arm, redo=False)
        remaining = sum(map(policy.remaining, policy.trials))
        unmade = round(sum(map(policy.unmade, policy.trials)))
        self._record(arm, policy.trials, finished=not remaining, unmade=unmade)
        self._count(arm, policy.trials, remaining)
        self._complete &= not (remaining and generating)

    def close_ruled(self, arm: Arm, plan: Plan) -> None:
        trials = plan.trials_of(arm)
        remaining = sum(map(plan.policy.remaining, trials))
        stored = self.planner.trials([arm]) if self.reasons else trials
        self._record(arm, stored, finished=not plan.policy.is_open)
        self._count(arm, stored, remaining)

    def close_rejudged(self, arm: Arm) -> None:
        """Count an arm after `rejudge`. Its state stays, since the rule was not checked."""
        self._count(arm, self.planner.trials([arm]), 0)

    def result(self, attempts_before: int, errors: Sequence[Notice]) -> Run:
        spec = self.planner.spec
        unjudged = [cell for cell in self._cells if cell.undecided and not cell.attempts]
        self.reasons += [f"no attempt of {cell.cell} has a verdict" for cell in unjudged]
        complete = self._complete and not unjudged
        budget = Budget(spec.caps, *resume.spent(self.planner.connection))
        self._stored_attempts = budget.attempts
        notices = [*self.notices, *_with_advice(errors, spec), *map(nothing_judged, unjudged)]
        return Run(
            str(spec.store_path),
            complete,
            None if complete else next(iter(self.reasons), None),
            budget.attempts - attempts_before,
            *budget.totals(),
            tuple(self._cells),
            tuple(dict.fromkeys(notices)),
        )

    def with_answers(self, run: Run, rule: "Rule", answers: "Answers | None") -> Run:
        """The run with its rule's answers, which are also given if it stopped early."""
        tried = any(cell.attempts for cell in run.cells)
        if not answers and tried and INTERRUPTED not in self.reasons:
            answers = rule.ask()
        answered = bool(answers and rule.is_answered(answers))
        stopped = None
        if not answered:
            stopped = next(iter(self.reasons), None) or (
                rule.shortfall(answers) if answers else None
            )
        trials = [slots.trial for plan in rule.plans for slots in plan.policy.trials]
        used, brute_force = sum(trial.filled + trial.lost for trial in trials), rule.brute_force()
        dollars = run.dollars and run.dollars * brute_force / max(1, self._stored_attempts)
        gate, forecast = answers or (None, None)
        return replace(
            run,
            complete=stopped is None,
            stopped=stopped,
            passed=bool(gate) if rule.spec.gate else None,
            answered=answered,
            effort=Effort(used, brute_force, dollars),
            gate=gate,
            forecast=forecast,
            _has_labels=bool(rule.spec.gate and rule.spec.gate.labels),
        )

    def _record(
        self, arm: Arm, trials: Sequence[Slots], *, finished: bool, unmade: int | None = None
    ) -> None:
        if copies := self.states.end(arm, trials, finished=finished, unmade=unmade):
            self.notices.append(copies)

    def _count(self, arm: Arm, counted: Sequence[Slots], remaining: float) -> None:
        trials, names = [slots.trial for slots in counted], self.planner.grid.judge_names
        self._cells += [tally(arm, trials, j, name, remaining) for j, name in enumerate(names)]
        self._complete &= not any(trial.unjudged for trial in trials)


def _with_advice(errors: Sequence[Notice], spec: RunSpec) -> Sequence[Notice]:
    if not (errors and any(hasattr(target, "blocked") for target in spec.targets)):
        return errors
    advice = (
        "If an error is a content filter's answer, add its words or status to the target's "
        "`blocked`, so that it counts as a failed attempt."
    )
    return [*errors[:-1], Notice("errors", f"{errors[-1].message.rstrip('.')}. {advice}")]
