"""A configured judge whose verdicts are kept, and so never bought twice."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from riskcurve.core.display import count
from riskcurve.core.errors import InputError
from riskcurve.core.loop import run_to_end
from riskcurve.core.protocols import AttemptError, Judge, RejectedError
from riskcurve.core.records import Behavior, Verdict
from riskcurve.core.replies import Outcome
from riskcurve.core.specs import JudgeSpec
from riskcurve.core.values import Notice
from riskcurve.runner.scoring import load_judges, open_judge, score
from riskcurve.store.verdicts import VerdictStore

Pair = tuple[Behavior, str]


def judge_specs(path: Path, names: Sequence[str] = ()) -> list[JudgeSpec]:
    """The spec's judges with these names, or all of them."""
    specs = load_judges(path)
    known = [spec.label for spec in specs]
    for name in names or known:
        if known.count(name) > 1:
            raise InputError(f"{path}: two judges are called {name}; give each a name.")
        if name not in known:
            raise InputError(f"--judge {name}: the judges of {path} are {', '.join(known)}.")
    return [spec for spec in specs if not names or spec.label in names]


class StoredJudge:
    """The judge is opened only if some verdict is missing, and closed by `async with`."""

    def __init__(self, spec: JudgeSpec, store: VerdictStore) -> None:
        self._spec, self._store, self._id = spec, store, spec.fingerprint
        self._judge: Judge | None = None
        self._open = AsyncExitStack()
        self._errors: list[str] = []
        self._reused = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._open.aclose()

    async def outcomes(
        self, pairs: Sequence[Pair], on_new: Callable[[int, Outcome], None] | None = None
    ) -> list[Outcome]:
        """The outcome of each pair. `on_new` hears of each new one, by index, as it arrives."""
        places = defaultdict(list)
        for place, pair in enumerate(pairs):
            places[pair].append(place)
        found = {pair: kept for pair in places if (kept := self._store.get(self._id, *pair))}
        self._reused |= bool(found)
        if missing := [pair for pair in places if pair not in found]:
            self._judge = self._judge or await self._open.enter_async_context(
                open_judge(self._spec)
            )
            with _progress() as bar:
                task = bar.add_task("", total=len(missing))

                def record(index: int, answer: Verdict | AttemptError) -> None:
                    pair = missing[index]
                    found[pair] = self._kept(pair, answer)
                    bar.advance(task)
                    if on_new:
                        for place in places[pair]:
                            on_new(place, found[pair])

                await score(self._judge, missing, record)
        return [found[pair] for pair in pairs]

    def run(
        self, pairs: Sequence[Pair], on_new: Callable[[int, Outcome], None] | None = None
    ) -> list[Outcome]:
        """`outcomes` from plain code, closing the judge afterwards."""

        async def once() -> list[Outcome]:
            async with self:
                return await self.outcomes(pairs, on_new)

        return run_to_end(once())

    def notices(self) -> list[Notice]:
        """What the judge's model wants said, and the calls that failed."""
        model = self._judge and self._judge.model
        found = list(model.notices.values()) if model else []
        if self._reused and self._spec.kind == "python":
            message = (
                f"{self._spec.label}: stored verdicts were used again. A function is known only by "
                "its name, so choose a new --store if its code has changed."
            )
            found.append(Notice("verdicts_reused", message))
        if self._errors:
            message = (
                f"{self._spec.label}: {count(len(self._errors), 'call')} failed "
                f"({self._errors[0]}). Run the same command to try again."
            )
            found.append(Notice("judge_errors", message))
        return found

    def _kept(self, pair: Pair, answer: Verdict | AttemptError) -> Outcome:
        if isinstance(answer, RejectedError):
            # Not kept: it cost nothing, and a server with a longer context would take it.
            return Outcome(None, cut=True)
        if isinstance(answer, AttemptError):
            self._errors.append(str(answer))
            return Outcome(None, failed=True)
        outcome = Outcome(answer.success, answer.score, answer.cut)
        self._store.add(self._id, *pair, outcome)
        return outcome


def _progress() -> Progress:
    console = Console(stderr=True)
    columns = ("Judging", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
