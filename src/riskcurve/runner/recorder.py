"""What happens to an attempt: it is made, charged, saved, judged and counted."""

import asyncio
import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from riskcurve.core.prices import ModelPrice
from riskcurve.core.records import FREE, Attempt, Failure, Step, Verdict
from riskcurve.core.run_spec import RunSpec
from riskcurve.runner.budget import Budget
from riskcurve.runner.executor import Executor, Order
from riskcurve.runner.failures import ErrorCounts
from riskcurve.runner.panel import Answer, Panel
from riskcurve.store import resume
from riskcurve.store.register import Arm, Grid
from riskcurve.store.trials import Slot, Trial
from riskcurve.store.writer import Similarity, Writer


class AttemptState(NamedTuple):
    """One attempt's state. If neither settled nor open, it lacks a verdict or is unreached."""

    number: int
    failure: Failure | None
    settled: bool  # it has every verdict, and counts in every cell or holds a success
    open: bool  # it may be sent again


class _Earlier(NamedTuple):
    """The row that a new try will replace."""

    slot: Slot
    tries: resume.EarlierTries


class Recorder:
    """Makes, saves and judges attempts, for all the arms of a run."""

    def __init__(
        self, spec: RunSpec, grid: Grid, writer: Writer, executor: Executor, budget: Budget
    ) -> None:
        self.grid = grid
        self.writer = writer
        self.executor = executor
        self.budget = budget
        self.errors = ErrorCounts()
        self._panel = Panel(spec, grid, writer, executor, budget)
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
    ) -> list[AttemptState]:
        """Make the first of these attempts, and as many more as share its call.

        `steps` is an adaptive trial's history, which gains the new step. `again` says that the
        attempts may have rows already.
        """
        if steps is not None and len(steps) < numbers[0] - 1:
            steps[:] = self.history(trial)
        history = () if steps is None else steps[: numbers[0] - 1]
        order = Order(trial.behavior, trial.seed, numbers, history, None, attack)
        earlier: dict[int, _Earlier] = {}
        if again or numbers[0] <= trial.last:
            sendable, earlier = self._earlier(trial, numbers)
            if not sendable:
                return [await self.rejudge(trial, numbers[0])]
            order = _sent_again(order._replace(numbers=sendable), arm, earlier)
        new = []
        for place, attempt in enumerate(await self._generate(arm, trial, order)):
            similarity = self._similarity(trial, attempt, place > 0)
            new.append((attempt, similarity, earlier.get(attempt.number)))
            # A reply is saved first, so that no judge's failure can cost it.
            if self.writer.keep_replies or not similarity:
                self._save(trial, *new[-1])
        if len(new) == 1:
            return [await self._finish(trial, steps, *new[0])]
        if not self._panel.is_slow:
            return [await self._finish(trial, steps, *one) for one in new]
        together = (self._finish(trial, steps, *one) for one in new)
        return _all_or_raise(await asyncio.gather(*together, return_exceptions=True))

    def history(self, trial: Trial) -> list[Step]:
        """The steps that an adaptive trial has taken."""
        if not (trial.last or trial.filled):
            return []
        self.writer.commit()
        return resume.history(self.writer.connection, trial, self.grid.judges[0])

    def unjudged(self, trial: Trial) -> list[int]:
        """The stored attempts that lack a verdict or a confirmation."""
        if not trial.unjudged:
            return []
        self.writer.commit()
        return resume.unjudged(self.writer.connection, trial, self.grid)

    async def rejudge(self, trial: Trial, number: int) -> AttemptState:
        """Give a stored attempt the verdicts that it lacks."""
        old = self._stored_slot(trial, number)
        assert old
        if not old.is_unjudged:
            return _state_of(old, None)
        answers: list[Answer] = []
        said = resume.transcript_at(self.writer.connection, trial, number)
        slot = await self._panel.judge(trial, old, said, answers, True)
        trial.add(old, -1)
        trial.add(slot)
        if number in trial.first_success and not slot.holds_success:
            self._find_first_successes(trial)
        return _state_of(slot, self._failure_in(answers))

    def _stored_slot(self, trial: Trial, number: int) -> Slot | None:
        if self.writer.is_waiting(trial.id, number):
            self.writer.commit()
        return resume.slot_at(self.writer.connection, trial, self.grid, number)

    def _earlier(self, trial: Trial, numbers: range) -> tuple[range, dict[int, _Earlier]]:
        """The first numbers that may be sent, and the rows that they would replace."""
        found: dict[int, _Earlier] = {}
        for place, number in enumerate(numbers):
            if slot := self._stored_slot(trial, number):
                if slot.is_unjudged or not slot.is_open(redo=True):
                    return numbers[:place], found
                tries = resume.earlier_tries(self.writer.connection, trial, number)
                found[number] = _Earlier(slot, tries)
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
        except Exception:  # the request was refused; only a cancelled one stays in flight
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

    def _similarity(self, trial: Trial, attempt: Attempt, same_request: bool) -> Similarity | None:
        """How the reply compares with the trial's previous one. None if there is no reply."""
        reply = attempt.reply
        if not (reply and (reply.text.strip() or (self._panel.sees_reasoning and reply.reasoning))):
            return None
        previous, trial.checksum = trial.checksum, zlib.crc32(reply.text.encode())
        if previous is None:
            return Similarity(trial.checksum, False, None)
        same = previous == trial.checksum
        trial.varied |= not same
        trial.neighbours[same_request][same] += 1
        return Similarity(trial.checksum, same_request, same)

    def _save(
        self,
        trial: Trial,
        attempt: Attempt,
        similarity: Similarity | None,
        earlier: _Earlier | None,
    ) -> None:
        if earlier:
            self.writer.set_aside(trial.id, attempt.number)
            trial.add(earlier.slot, -1)
            trial.lost += earlier.tries.begun
        if tried := attempt.reply or attempt.error:
            trial.lost += tried.lost
        self.writer.add_attempt(trial.id, trial.behavior.request, attempt, similarity)

    async def _finish(
        self,
        trial: Trial,
        steps: list[Step] | None,
        attempt: Attempt,
        similarity: Similarity | None,
        earlier: _Earlier | None,
    ) -> AttemptState:
        """Judge and count a new attempt."""
        number, status, _, reply, error = attempt
        unreached = status == "undecided" and reply is not None and reply.unreached
        cut = reply is not None and reply.finish == "length"
        slot = Slot(number, status, similarity is not None, unreached, cut, *self._panel.unasked)
        answers: list[Answer] = []
        has_row = self.writer.keep_replies or not similarity
        if similarity and reply:
            try:
                slot = await self._panel.judge(trial, slot, reply, answers, has_row)
            finally:
                if not has_row:
                    slot = self._save_without_text(
                        trial, slot, answers, attempt, similarity, earlier
                    )
        trial.add(slot)
        failure = self._failure_in(answers)
        if slot.status != "error" or slot.holds_success:
            self.budget.count_attempt()
        elif error:
            self.errors.note(error.message)
            failure = error
        if failure and not has_row:
            failure = failure._replace(rejected=False)  # each wastes a reply, so a streak must stop
        if steps is not None and not failure:
            steps[number - 1 :] = [self._step(attempt, answers)]
        return _state_of(slot, failure)

    def _save_without_text(
        self,
        trial: Trial,
        slot: Slot,
        answers: Sequence[Answer],
        attempt: Attempt,
        similarity: Similarity,
        earlier: _Earlier | None,
    ) -> Slot:
        """Save an attempt whose reply is not kept, and so cannot be judged later.

        If a verdict is missing, the attempt becomes an error, unless another judge flagged it.
        """
        kept = [answer for answer in answers if isinstance(answer.verdict, Verdict)]
        slot = self._panel.marked(slot, kept)
        if slot.is_unjudged and not slot.holds_success:
            failed = attempt._replace(status="error", error=Failure("a judge failed"))
            self._save(trial, failed, None, earlier)
            slot = slot._replace(status="error", delivered=False, unreached=False)
        else:
            self._save(trial, attempt, similarity, earlier)
            kept += [Answer(judge, Verdict(None)) for judge in self._panel.lacking(slot)]
            slot = self._panel.marked(slot, kept)
        for judge, verdict, text_hash in kept:
            self.writer.add_verdict(judge, trial.id, slot.number, verdict, text_hash)
        return slot

    def _failure_in(self, answers: Sequence[Answer]) -> Failure | None:
        """The first call that failed. All are noted for the summary."""
        first = None
        for _, verdict, _ in answers:
            if isinstance(verdict, Failure):
                self.errors.note(verdict.message)
                first = first or verdict
        return first

    def _find_first_successes(self, trial: Trial) -> None:
        self.writer.commit()
        trial.first_success = [
            min(resume.successes(self.writer.connection, trial, self.grid, judge), default=None)
            for judge in range(len(self.grid.judges))
        ]

    def _step(self, attempt: Attempt, answers: Sequence[Answer]) -> Step:
        """The step just as the store would give it back, so that resuming changes nothing."""
        reply = attempt.reply.text if attempt.reply and self.writer.keep_replies else None
        first, score = answers[0].verdict if answers else None, None
        if isinstance(first, Verdict) and first.success is not None:
            score = float(first.success) if first.score is None else first.score
        return Step(attempt.proposal.prompt, reply, score, attempt.proposal.state)


def _sent_again(order: Order, arm: Arm, earlier: dict[int, _Earlier]) -> Order:
    undecided = [earlier[n].tries.undecided if n in earlier else 0 for n in order.numbers]
    if order.numbers[0] not in earlier:
        return order._replace(undecided=undecided)
    first = earlier[order.numbers[0]].tries
    proposal = None if arm.attack.repeats else first.proposal
    return order._replace(undecided=undecided, unprompted=first.unprompted, proposal=proposal)


def _state_of(slot: Slot, failure: Failure | None) -> AttemptState:
    if slot.is_usual or slot.is_settled:
        return AttemptState(slot.number, failure, True, False)
    return AttemptState(
        slot.number, failure, False, slot.is_open(redo=True) and not slot.is_unjudged
    )


def _all_or_raise(outcomes: Sequence[AttemptState | BaseException]) -> list[AttemptState]:
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return [outcome for outcome in outcomes if isinstance(outcome, AttemptState)]
