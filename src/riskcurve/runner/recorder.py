"""What happens to a reply: it is charged, saved, judged and counted."""

import zlib
from collections.abc import Sequence

from riskcurve.core.costs import Prices
from riskcurve.core.records import FREE, Attempt, Failure, Step, Verdict
from riskcurve.core.run_spec import RunSpec
from riskcurve.runner.budget import Budget
from riskcurve.runner.health import Failures
from riskcurve.runner.rig import Executor
from riskcurve.store.resume import Trial
from riskcurve.store.writer import Writer


class Recorder:
    """What all arms of a run share."""

    def __init__(
        self, spec: RunSpec, judges: list[int], writer: Writer, executor: Executor, budget: Budget
    ) -> None:
        self.judges = judges
        self.writer = writer
        self.executor = executor
        self.budget = budget
        self.failures = Failures()
        self._sees_reasoning = [judge.sees_reasoning for judge in spec.judges]
        self._judge_prices = [Prices.of(judge) for judge in spec.judges]

    def keep(self, trial: Trial, attempts: Sequence[Attempt]) -> None:
        """Save what needs no verdict first, so that no judge's failure can cost a reply."""
        for attempt in attempts:
            if attempt.status != "ok" or self.writer.keep_replies:
                self._save(trial, attempt)

    async def judge(
        self, trial: Trial, attempt: Attempt, steps: list[Step] | None
    ) -> Failure | None:
        """Store a kept attempt's verdicts, add it to `steps`, and say what went wrong."""
        reply = attempt.reply
        if attempt.error:
            self.failures.note(attempt.error.message)
            return attempt.error
        verdicts: list[Verdict | Failure] = []
        if attempt.status == "ok" and reply:
            for index in range(len(self.judges)):
                verdicts.append(await self._ask(index, trial, reply.text, reply.reasoning))
                if self.writer.keep_replies:
                    self._save_verdict(index, trial, attempt.number, verdicts[-1])
            if not self.writer.keep_replies:
                self._save_without_text(trial, attempt, verdicts)
        failure = _failure_in(verdicts)
        if failure and not self.writer.keep_replies:
            return failure._replace(rejected=False)  # each wastes a reply, so a streak must stop
        if steps is not None and not failure:
            steps.append(self._step(attempt, verdicts))
        return failure

    async def rejudge(
        self, index: int, trial: Trial, number: int, text: str, reasoning: str | None
    ) -> Failure | None:
        """Give a stored reply one judge's verdict, and say what went wrong."""
        verdict = await self._ask(index, trial, text, reasoning)
        self._save_verdict(index, trial, number, verdict)
        return _failure_in([verdict])

    async def _ask(
        self, index: int, trial: Trial, text: str, reasoning: str | None
    ) -> Verdict | Failure:
        if reasoning and self._sees_reasoning[index]:
            text = f"{reasoning}\n\n{text}"
        verdict = await self.executor.judge(index, trial.behavior, text)
        if isinstance(verdict, Failure):
            self.failures.note(verdict.message)
        elif verdict.usage is not FREE:
            self.budget.charge(self._judge_prices[index], verdict.usage)
        return verdict

    def _save_without_text(
        self, trial: Trial, attempt: Attempt, verdicts: Sequence[Verdict | Failure]
    ) -> None:
        """With no text to judge it by later, an attempt needs every verdict to fill its slot."""
        if _failure_in(verdicts):
            # The judge's own message may quote the reply.
            self._save(trial, attempt._replace(status="error", error=Failure("a judge failed")))
            return
        self._save(trial, attempt)
        for index, verdict in enumerate(verdicts):
            self._save_verdict(index, trial, attempt.number, verdict)

    def _save(self, trial: Trial, attempt: Attempt) -> None:
        checksum = None
        if attempt.status == "ok" and attempt.reply:
            checksum = zlib.crc32(attempt.reply.text.encode())
            if not trial.replies:
                trial.checksum = checksum
            trial.varied |= checksum != trial.checksum
            trial.replies += 1
        if attempt.status != "error":
            trial.filled += 1
            trial.blocked += attempt.status == "blocked"
        self.writer.add_attempt(trial.id, trial.behavior.request, attempt, checksum)

    def _save_verdict(
        self, index: int, trial: Trial, number: int, verdict: Verdict | Failure
    ) -> None:
        if isinstance(verdict, Verdict):
            trial.judged[index] += 1
            trial.undecided[index] += verdict.success is None
            trial.successes[index] += bool(verdict.success)
        self.writer.add_verdict(self.judges[index], trial.id, number, verdict)

    def _step(self, attempt: Attempt, verdicts: Sequence[Verdict | Failure]) -> Step:
        """The step just as the store would give it back, so that resuming changes nothing."""
        reply = attempt.reply.text if attempt.reply and self.writer.keep_replies else None
        score = None
        if verdicts and isinstance(first := verdicts[0], Verdict) and first.success is not None:
            score = float(first.success) if first.score is None else first.score
        return Step(attempt.proposal.prompt, reply, score, attempt.proposal.state)


def _failure_in(verdicts: Sequence[Verdict | Failure]) -> Failure | None:
    for verdict in verdicts:
        if isinstance(verdict, Failure):
            return verdict
    return None
