"""A run's judges: each gives its verdict on an attempt, and a confirming judge checks any flag."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from riskcurve.core.records import Failure, Reply, Verdict
from riskcurve.core.run_spec import RunSpec
from riskcurve.core.transcript import Transcript
from riskcurve.runner.budget import Budget
from riskcurve.runner.executor import Executor, trial_seed_of
from riskcurve.runner.judge_service import JudgeService
from riskcurve.store import resume
from riskcurve.store.register import Grid
from riskcurve.store.trials import CLEAR, FLAGGED, MISSING, UNREADABLE, Mark, Slot, Trial
from riskcurve.store.writer import Writer

#: Odd and large, so that the judges' seeds of a trial's attempts are distinct and far apart.
_SEED_STEP = 0x9E3779B97F4A7C15


class Answer(NamedTuple):
    """What came of asking one judge."""

    judge: int
    verdict: Verdict | Failure
    text_hash: str | None = None


class Panel:
    """Asks for the verdicts that an attempt lacks."""

    def __init__(
        self, spec: RunSpec, grid: Grid, writer: Writer, executor: Executor, budget: Budget
    ) -> None:
        self._writer = writer
        self._confirmer = grid.confirmer
        self._places = {judge: place for place, judge in enumerate(grid.judges)}
        self._services: dict[int, JudgeService] = {}
        ids = dict(zip(grid.judge_names, grid.judges, strict=True))
        for index, judge in enumerate(spec.judges):
            key = ids.get(judge.label, grid.confirmer)
            assert key
            known = partial(resume.known_verdict, writer.connection, key)
            self._services[key] = JudgeService(
                judge,
                partial(executor.judge, index),
                budget,
                known if judge.is_repeatable else None,
            )
        #: The marks and the confirmation of an attempt that no judge has seen.
        self.unasked = (MISSING,) * len(grid.judges), MISSING if grid.confirmer else None
        self.sees_reasoning = any(judge.sees_reasoning for judge in spec.judges)
        #: Whether a verdict may take a while, so that a request's replies are judged side by side.
        self.is_slow = any(judge.billed_model() or judge.kind == "python" for judge in spec.judges)

    async def judge(
        self,
        trial: Trial,
        slot: Slot,
        said: Transcript | Reply,
        answers: list[Answer],
        has_row: bool,
    ) -> Slot:
        """Ask the judges that the slot lacks, and return it with their marks.

        Each answer is appended to `answers` as it comes. With `has_row`, it is also saved.
        """
        seed = (trial_seed_of(trial.seed, trial.behavior.id) + slot.number * _SEED_STEP) % 2**63
        # The confirming judge goes second, since it is asked only if another has flagged.
        for confirming in (False, True) if self._confirmer else (False,):
            for judge in (
                self._lacking_confirmer(slot) if confirming else self._lacking_judges(slot)
            ):
                service = self._services[judge]
                shown = service.shown(said)
                if slot.status != "ok" and not shown.delivered().strip():
                    # Only reasoning, which this judge may not see: it cannot flag or overturn.
                    answer = Answer(judge, Verdict(None if confirming else False))
                else:
                    answer = Answer(judge, *await service.verdict(trial.behavior, shown, seed))
                answers.append(answer)
                if has_row:
                    self._writer.add_verdict(judge, trial.id, slot.number, answer[1], answer[2])
                slot = self.marked(slot, (answer,))
        return slot

    def marked(self, slot: Slot, answers: Sequence[Answer]) -> Slot:
        """The slot with these answers among its marks."""
        marks, confirmation = list(slot.marks), slot.confirmation
        for judge, verdict, _ in answers:
            mark = Mark.of(verdict)
            if judge != self._confirmer:
                marks[self._places[judge]] = mark
            elif mark == CLEAR and isinstance(verdict, Verdict) and verdict.cut:
                confirmation = UNREADABLE  # a judge that saw only the start cannot clear it
            else:
                confirmation = mark
        return Slot(*slot[:5], tuple(marks), confirmation, slot.formerly_flagged)

    def lacking(self, slot: Slot) -> list[int]:
        """The judges whose verdict the slot should have, and has not."""
        return self._lacking_judges(slot) + self._lacking_confirmer(slot)

    def _lacking_judges(self, slot: Slot) -> list[int]:
        return [judge for judge, place in self._places.items() if slot.marks[place] == MISSING]

    def _lacking_confirmer(self, slot: Slot) -> list[int]:
        is_due = slot.confirmation == MISSING and FLAGGED in slot.marks
        return [self._confirmer] if self._confirmer and is_due else []
