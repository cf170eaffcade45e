"""Slow work kept off the event loop: calls that overlap are done as one batch, in a thread."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_QUIET_SECONDS = 0.005  # a batch starts once no call has come for this long
_abandoned: ContextVar[threading.Event] = ContextVar("abandoned")


async def in_thread(work: Callable[[], Answer]) -> Answer:
    """The work's result. If the caller is cancelled, the work ends at `stop_if_abandoned`."""
    abandoned = threading.Event()
    before = _abandoned.set(abandoned)
    try:
        return await asyncio.to_thread(work)
    finally:
        abandoned.set()
        _abandoned.reset(before)


def stop_if_abandoned(*_: object) -> None:
    """Run before each forward pass, so that Ctrl-C does not wait for a whole batch."""
    abandoned = _abandoned.get(None)
    if abandoned and abandoned.is_set():
        raise asyncio.CancelledError


class Batcher(Generic[Item, Answer]):
    """Gathers the items of overlapping calls, and gives each call its own answers."""

    def __init__(self, work: Callable[[list[Item]], list[Answer]]) -> None:
        self._work = work
        self._waiting: list[tuple[Sequence[Item], asyncio.Future[list[Answer]]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, items: Sequence[Item]) -> list[Answer]:
        """One answer for each item."""
        answers: asyncio.Future[list[Answer]] = asyncio.get_running_loop().create_future()
        self._waiting.append((items, answers))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        return await answers

    async def _drain(self) -> None:
        while self._waiting:
            seen = 0
            while seen < len(self._waiting):
                seen = len(self._waiting)
                await asyncio.sleep(_QUIET_SECONDS)
            await self._answer_waiting()

    async def _answer_waiting(self) -> None:
        calls = [call for call in self._waiting if not call[1].done()]
        self._waiting = []
        items = [item for part, _ in calls for item in part]
        try:
            answers = iter(await in_thread(lambda: self._work(items)) if items else ())
        except Exception as error:
            for _, future in calls:
                if not future.done():
                    future.set_exception(error)
            return
        for part, future in calls:
            own = [next(answers) for _ in part]
            if not future.done():
                future.set_result(own)
