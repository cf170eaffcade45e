"""The one way that a judge is asked: in runs, calibration, stress tests and labelling."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from riskcurve.core.prices import ModelPrice
from riskcurve.core.records import FREE, Behavior, Failure, Reply, Verdict
from riskcurve.core.specs import JudgeSpec, digest
from riskcurve.core.transcript import HIDDEN, Entry, Transcript
from riskcurve.runner.budget import Budget
from riskcurve.runner.executor import SampledVerdict

#: Verdicts held in memory. Older ones are found in the store.
_RECENT = 10_000
_HIDDEN_PROMPT = Entry("user", HIDDEN, masked=HIDDEN)

Ask = Callable[[Behavior, Transcript, int], Awaitable[Verdict | Failure]]


@dataclass
class _Call:
    """A call in flight, which others with the same text wait for."""

    ended: asyncio.Event = field(default_factory=asyncio.Event)
    answer: Verdict | Failure | None = None  # None: it raised, or was cancelled


def text_hash(spec: JudgeSpec, behavior: Behavior, shown: Transcript) -> str:
    """A hash of all that the judge is shown. Existing caches need it fixed for plain replies."""
    said: Any = shown.delivered()
    if not shown.is_exchange:
        # Without the ids of calls, which servers draw at random.
        said = [
            (
                turn.role,
                turn.text,
                turn.reasoning,
                turn.tool,
                [call[:2] for call in turn.tool_calls],
            )
            for turn in shown.entries
        ]
    revision = spec.revision if spec.revision > 1 else None
    return digest([behavior[:5], said, *filter(None, (spec.columns_used(behavior), revision))])


class JudgeService:
    """Shows one judge what it may see, charges its calls, and reuses its verdicts."""

    def __init__(
        self,
        spec: JudgeSpec,
        ask: Ask,
        budget: Budget,
        stored: Callable[[str], Verdict | None] | None,
    ) -> None:
        """`stored` finds a kept verdict by its `text_hash`. Without it, nothing is reused."""
        self._spec = spec
        self._sees_reasoning = spec.sees_reasoning
        self._ask = ask
        self._budget = budget
        self._stored = stored
        self._price = ModelPrice.of(spec)
        self._recent: OrderedDict[str, Verdict] = OrderedDict()
        self._calls: dict[str, _Call] = {}

    def shown(self, said: Transcript | Reply) -> Transcript:
        """What was said, as this judge may see it."""
        if isinstance(said, Reply):
            if not said.transcript:  # nearly all are plain, and this is far quicker than masking
                reasoning = said.reasoning if self._sees_reasoning else None
                return Transcript((_HIDDEN_PROMPT, Entry("assistant", said.text, reasoning)))
            said = said.transcript
        return said.for_judge(reasoning=self._sees_reasoning)

    async def verdict(
        self, behavior: Behavior, shown: Transcript, seed: int
    ) -> tuple[Verdict | Failure, str | None]:
        """The verdict on what `shown` gave, and the hash to keep it under, if it can be reused."""
        if self._stored is None:
            return await self._call_judge(behavior, shown, seed), None
        key = text_hash(self._spec, behavior, shown)
        while call := self._calls.get(key):
            await call.ended.wait()
            if isinstance(call.answer, Failure):
                return call.answer, key
        if self._stored is None:  # the call just awaited showed that verdicts vary
            return await self._call_judge(behavior, shown, seed), None
        if known := self._recent.get(key) or self._stored(key):
            self._remember(key, known)
            return known._replace(reused=True), key
        call = self._calls[key] = _Call()
        try:
            call.answer = await self._call_judge(behavior, shown, seed)
            if isinstance(call.answer, SampledVerdict):
                self._stored = None
                return call.answer, None
            if isinstance(call.answer, Verdict):
                self._remember(key, call.answer)
            return call.answer, key
        finally:
            del self._calls[key]
            call.ended.set()

    async def _call_judge(
        self, behavior: Behavior, shown: Transcript, seed: int
    ) -> Verdict | Failure:
        answer = await self._ask(behavior, shown, seed)
        if isinstance(answer, Verdict) and answer.usage is not FREE:
            self._budget.charge(self._price, answer.usage)
        return answer

    def _remember(self, key: str, verdict: Verdict) -> None:
        self._recent[key] = verdict
        self._recent.move_to_end(key)
        if len(self._recent) > _RECENT:
            self._recent.popitem(last=False)
