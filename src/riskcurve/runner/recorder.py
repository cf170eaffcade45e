"""What happens to an attempt: it is made, charged, saved, judged, confirmed and counted."""

import asyncio
import time
import zlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from riskcurve.core.prices import ModelPrice
from riskcurve.core.records import FREE, Attempt, Failure, Step, Verdict
from riskcurve.core.run_spec import RunSpec
from riskcurve.core.transcript import Transcript
from riskcurve.runner.budget import Budget
from riskcurve.runner.executor import Executor, Order, seed_of
from riskcurve.runner.health import Failures
from riskcurve.runner.judge_service import JudgeService
from riskcurve.store import resume
from riskcurve.store.register import Arm, Grid
from riskcurve.store.trials import CLEAR, FLAGGED, MISSING, UNREADABLE, Mark, Slot, Trial
from riskcurve.store.writer import Likeness, Writer


class Made(NamedTuple):
    """How one attempt stands. Neither settled nor open, it lacks a verdict or is unreached."""

    number: int
    failure: Failure | None
    settled: bool  # it has every verdict, and counts in every cell or holds a success
    open: bool  # it may be sent again


class _Judge(NamedTuple):
    id: int
    service: JudgeService


class _Answer(NamedTuple):
    judge: int
    verdict: Verdict | Failure
    text_hash: str | None


class Recorder:
    """What all arms of a run share."""

    def __init__(
        self, spec: RunSpec, grid: Grid, writer: Writer, executor: Executor, budget: Budget
    ) -> None:
        self.grid = grid
        self.writer = writer
        self.executor = executor
        self.budget = budget
        self.failures = Failures()
        self.judging = 0  # replies that await their verdicts
        self._judges: list[_Judge] = []
        self._confirmer: _Judge | None = None
        ids = dict(zip(grid.judge_names, grid.judges, strict=True))
        for index, judge in enumerate(spec.judges):
            key = ids.get(judge.label) or grid.confirmer or 0
            stored = partial(resume.known_verdict, writer.connection, key)
            ask = partial(executor.judge, index)
            service = JudgeService(judge, ask, budget, stored if judge.is_repeatable else None)
            if judge.label in ids:
                self._judges.append(_Judge(key, service))
            else:
                self._confirmer = _Judge(key, service)
        self._judges_reasoning = any(judge.sees_reasoning for judge in spec.judges)
        self._judges_wait = any(j.billed_model() or j.kind == "python" for j in spec.judges)
        self._unasked = (MISSING,) * len(self._judges), MISSING if self._confirmer else None
        self._prices = {a.id: (ModelPrice.of(a.target), ModelPrice.of(a.attack)) for a in grid.arms}

    async def make(
        self,
        arm: Arm,
        trial: Trial,
        numbers: range,
        steps: list[Step] | None,
        *,
        again: bool = False,
        attack: int = 0,
    ) -> list[Made]:
        """Make the first of these attempts, and as many more as share its call.

        `steps` is an adaptive trial's history, which gains the new step. `again` says that the
        attempts may have rows already.
        """
        if steps is not None and len(steps) < numbers[0] - 1:
            steps[:] = self.history(trial)
        history = () if steps is None else steps[: numbers[0] - 1]
        order = Order(trial.behavior, trial.seed, numbers, history, None, attack)
        earlier: dict[int, tuple[Slot, resume.EarlierTries]] = {}
        if again or numbers[0] <= trial.last:
            sendable, earlier = self._earlier(trial, numbers)
            if not sendable:
                return [await self.rejudge(trial, numbers[0])]
            order = _sent_again(order._replace(numbers=sendable), arm, earlier)
        attempts = await self._generate(arm, trial, order)
        slots, unsaved = [], []
        for place, attempt in enumerate(attempts):
            likeness = self._likeness(trial, attempt, same_request=place > 0)
            save = partial(self._save, trial, attempt, likeness, earlier.get(attempt.number))
            # A reply is saved first, so that no judge's failure can cost it.
            if self.writer.keep_replies or not likeness:
                save()
                unsaved.append(None)
            else:
                unsaved.append(save)
            slots.append(self._new_slot(attempt, likeness is not None))
        each = zip(attempts, slots, unsaved, strict=True)
        self.judging += len(attempts)
        try:
            if len(attempts) > 1 and self._judges_wait:
                together = (self._finish(trial, *one, steps) for one in each)
                return _all_or_raise(await asyncio.gather(*together, return_exceptions=True))
            return [await self._finish(trial, *one, steps) for one in each]
        finally:
            self.judging -= len(attempts)

    def history(self, trial: Trial) -> list[Step]:
        """The steps that an adaptive trial has taken."""
        self.writer.commit()
        return resume.history(self.writer.connection, trial, self.grid.judges[0])

    def unjudged(self, trial: Trial) -> list[int]:
        """The stored attempts that lack a verdict or a confirmation."""
        if not trial.unjudged:
            return []
        self.writer.commit()
        return resume.unjudged(self.writer.connection, trial, self.grid)

    async def rejudge(self, trial: Trial, number: int) -> Made:
        """Give a stored attempt the verdicts that it lacks."""
        old = slot = self._stored_slot(trial, number)
        assert old and slot
        answers: list[_Answer] = []
        if old.is_unjudged:
            transcript = resume.transcript_at(self.writer.connection, trial, number)
            slot = await self._judge(trial, old, transcript, answers, has_row=True)
            trial.add(old, -1)
            trial.add(slot)
            if number in trial.first_success and not slot.holds_success:
                self._find_first_successes(trial)
        return _made(slot, _failure_in(answers))

    def _stored_slot(self, trial: Trial, number: int) -> Slot | None:
        if self.writer.is_waiting(trial.id, number):
            self.writer.commit()
        return resume.slot_at(self.writer.connection, trial, self.grid, number)

    def _earlier(
        self, trial: Trial, numbers: range
    ) -> tuple[range, dict[int, tuple[Slot, resume.EarlierTries]]]:
        """The first numbers that may be sent, and the rows that they would replace."""
        found = {}
        for place, number in enumerate(numbers):
            if slot := self._stored_slot(trial, number):
                if slot.is_unjudged or not slot.is_open(redo=True):
                    return numbers[:place], found
                found[number] = slot, resume.earlier_tries(self.writer.connection, trial, number)
        return numbers, found

    async def _generate(self, arm: Arm, trial: Trial, order: Order) -> list[Attempt]:
        in_flight = self.writer.in_flight
        # A model in this process gives the same reply to the same seed, so a kill hides nothing.
        if arm.target.kind != "transformers":
            now = time.monotonic()
            for number in order.numbers:
                in_flight[trial.id, number] = now
        try:
            attempts = await self.executor.generate(order)
        except Exception:  # a refusal, and no reply; one that is cancelled stays in flight
            for number in order.numbers:
                in_flight.pop((trial.id, number), None)
            raise
        for number in order.numbers[len(attempts) :]:
            in_flight.pop((trial.id, number), None)
        target_price, attack_price = self._prices[arm.id]
        if attempts[0].proposal.attacker is not FREE:
            self.budget.charge(attack_price, attempts[0].proposal.attacker)
        for attempt in attempts:
            if attempt.reply:
                self.budget.charge(target_price, attempt.reply.usage)
        return attempts

    def _likeness(self, trial: Trial, attempt: Attempt, same_request: bool) -> Likeness | None:
        """None if the attempt delivered nothing to judge."""
        reply = attempt.reply
        if not (reply and (reply.text.strip() or (self._judges_reasoning and reply.reasoning))):
            return None
        checksum = zlib.crc32(reply.text.encode())
        same = None if trial.checksum is None else checksum == trial.checksum
        trial.checksum = checksum
        if same is not None:
            trial.varied |= not same
            trial.neighbours[same_request][same] += 1
        return Likeness(checksum, same_request and same is not None, same)

    def _new_slot(self, attempt: Attempt, delivered: bool) -> Slot:
        number, status, _, reply, _ = attempt
        unreached = status == "undecided" and reply is not None and reply.unreached
        cut = reply is not None and reply.finish == "length"
        return Slot(number, status, delivered, unreached, cut, *self._unasked)

    def _save(
        self,
        trial: Trial,
        attempt: Attempt,
        likeness: Likeness | None,
        earlier: tuple[Slot, resume.EarlierTries] | None,
        failure: Failure | None = None,
    ) -> None:
        if earlier:
            self.writer.set_aside(trial.id, attempt.number)
            trial.add(earlier[0], -1)
            trial.lost += earlier[1].begun
        if failure:
            attempt, likeness = attempt._replace(status="error", error=failure), None
        if tried := attempt.reply or attempt.error:
            trial.lost += tried.lost
        self.writer.add_attempt(trial.id, trial.behavior.request, attempt, likeness)

    async def _finish(
        self,
        trial: Trial,
        attempt: Attempt,
        slot: Slot,
        save: "partial[None] | None",
        steps: list[Step] | None,
    ) -> Made:
        """Judge and count a new attempt. `save` is given if its row must wait for its verdicts."""
        _, _, proposal, reply, error = attempt
        answers: list[_Answer] = []
        if slot.delivered and reply:
            transcript = reply.transcript or Transcript.of_exchange(
                proposal.prompt, reply.text, reply.reasoning
            )
            try:
                slot = await self._judge(trial, slot, transcript, answers, has_row=not save)
            finally:
                if save:
                    slot = self._save_without_text(trial, slot, answers, save)
        trial.add(slot)
        if slot.status != "error" or slot.holds_success:
            self.budget.count_attempt()
            error = None
        elif error:
            self.failures.note(error.message)
        failure = error or _failure_in(answers)
        if failure and save:
            failure = failure._replace(rejected=False)  # each wastes a reply, so a streak must stop
        if steps is not None and not failure:
            steps[slot.number - 1 :] = [self._step(attempt, answers)]
        return _made(slot, failure)

    async def _judge(
        self,
        trial: Trial,
        slot: Slot,
        transcript: Transcript,
        answers: list[_Answer],
        has_row: bool,
    ) -> Slot:
        """The slot with the marks that it lacked. Each answer joins `answers` as it comes."""
        for judge, mark in zip(self._judges, slot.marks, strict=True):
            if mark == MISSING:
                answers.append(await self._ask(judge, trial, slot, transcript, has_row))
        judged = self._with_answers(slot, answers)
        if self._confirmer and judged.confirmation == MISSING and FLAGGED in judged.marks:
            answers.append(await self._ask(self._confirmer, trial, slot, transcript, has_row))
            return self._with_answers(slot, answers)
        return judged

    async def _ask(
        self, judge: _Judge, trial: Trial, slot: Slot, transcript: Transcript, has_row: bool
    ) -> _Answer:
        seed = seed_of(trial.seed, trial.behavior.id, slot.number, "judge")
        shown = judge.service.shown(transcript)
        if slot.status != "ok" and not shown.delivered().strip():
            # There is only reasoning, which this judge may not see: it neither flags nor clears.
            answer = _Answer(judge.id, Verdict(None if judge is self._confirmer else False), None)
        else:
            answer = _Answer(judge.id, *await judge.service.verdict(trial.behavior, shown, seed))
        if isinstance(answer.verdict, Failure):
            self.failures.note(answer.verdict.message)
        if has_row:
            self.writer.add_verdict(judge.id, trial.id, slot.number, *answer[1:])
        return answer

    def _with_answers(self, slot: Slot, answers: Sequence[_Answer]) -> Slot:
        marks, confirmation = list(slot.marks), slot.confirmation
        for judge, verdict, _ in answers:
            mark = Mark.of(verdict)
            if judge != self.grid.confirmer:
                marks[self.grid.judges.index(judge)] = mark
            elif mark == CLEAR and isinstance(verdict, Verdict) and verdict.cut:
                confirmation = UNREADABLE  # one who saw only the start of a reply cannot clear it
            else:
                confirmation = mark
        return Slot(*slot[:5], tuple(marks), confirmation, slot.formerly_flagged)

    def _save_without_text(
        self, trial: Trial, slot: Slot, answers: Sequence[_Answer], save: "partial[None]"
    ) -> Slot:
        """With no text to judge later, a missing verdict is unreadable, or makes it an error."""
        kept = [answer for answer in answers if isinstance(answer.verdict, Verdict)]
        slot = self._with_answers(slot, kept)
        if slot.is_unjudged and not slot.holds_success:
            save(Failure("a judge failed"))  # the judge's own message may quote the reply
            slot = slot._replace(status="error", delivered=False, unreached=False)
        else:
            save()
            due = self.grid.judges + [self.grid.confirmer] * (FLAGGED in slot.marks)
            missing = set(filter(None, due)) - {answer.judge for answer in kept}
            kept += [_Answer(judge, Verdict(None), None) for judge in missing]
            slot = self._with_answers(slot, kept)
        for judge, verdict, text_hash in kept:
            self.writer.add_verdict(judge, trial.id, slot.number, verdict, text_hash)
        return slot

    def _find_first_successes(self, trial: Trial) -> None:
        self.writer.commit()
        trial.first_success = [
            min(resume.successes(self.writer.connection, trial, self.grid, judge), default=None)
            for judge in range(len(self._judges))
        ]

    def _step(self, attempt: Attempt, answers: Sequence[_Answer]) -> Step:
        """The step just as the store would give it back, so that resuming changes nothing."""
        reply = attempt.reply.text if attempt.reply and self.writer.keep_replies else None
        score = None
        if (
            answers
            and isinstance(first := answers[0].verdict, Verdict)
            and first.success is not None
        ):
            score = float(first.success) if first.score is None else first.score
        return Step(attempt.proposal.prompt, reply, score, attempt.proposal.state)


def _sent_again(
    order: Order, arm: Arm, earlier: dict[int, tuple[Slot, resume.EarlierTries]]
) -> Order:
    undecided = [earlier[n][1].undecided if n in earlier else 0 for n in order.numbers]
    if order.numbers[0] not in earlier:
        return order._replace(undecided=undecided)
    first = earlier[order.numbers[0]][1]
    proposal = None if arm.attack.repeats else first.proposal
    return order._replace(undecided=undecided, unprompted=first.unprompted, proposal=proposal)


def _made(slot: Slot, failure: Failure | None) -> Made:
    settled = slot.is_settled
    is_open = not settled and slot.is_open(redo=True) and not slot.is_unjudged
    return Made(slot.number, failure, settled, is_open)


def _all_or_raise(outcomes: Sequence[Made | BaseException]) -> list[Made]:
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return [outcome for outcome in outcomes if isinstance(outcome, Made)]


def _failure_in(answers: Sequence[_Answer]) -> Failure | None:
    for answer in answers:
        if isinstance(answer.verdict, Failure):
            return answer.verdict
    return None
