"""The one writer of a store."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from riskcurve.core.errors import InputError
from riskcurve.core.records import FREE, Attempt, Failure, Usage, Verdict
from riskcurve.core.values import Notice
from riskcurve.store.schema import TABLES, connect

# A row may replace only an error: the scheduler hands out no other slot that has one.
_ADD_ATTEMPT = f"INSERT OR REPLACE INTO attempts VALUES ({', '.join('?' * 18)})"
_ADD_VERDICT = f"INSERT OR REPLACE INTO verdicts VALUES ({', '.join('?' * 13)})"
_ADD_TEXT = "INSERT INTO texts VALUES (?, ?, ?, ?, ?, ?)"
_NO_TEXT = (None,) * 5
_UNKNOWN = Usage()


class StoreError(OSError):
    """The store could not be written. What was committed before is intact."""


@contextmanager
def open_writer(path: Path, keep_replies: bool) -> Iterator["Writer"]:
    """The store's writer. The system frees its lock however the process ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{path.resolve()}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{path} is in use by another run. Wait for it, or stop it.") from None
    try:
        with closing(connect(path, write=True)) as connection:
            yield Writer(connection, keep_replies)
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} cannot be used as a store: {error}.") from None
    finally:
        lock.release()


@contextmanager
def rehearsal(path: Path) -> Iterator[sqlite3.Connection]:
    """The store, or an empty one in memory, in a transaction that is never committed."""
    if path.exists():
        with open_writer(path, keep_replies=False) as writer:
            writer.connection.execute("BEGIN")
            yield writer.connection
        return
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(TABLES)
        yield connection


class Writer:
    """Gathers rows, and commits them together so that they share one sync to disk."""

    def __init__(self, connection: sqlite3.Connection, keep_replies: bool) -> None:
        self.connection = connection
        self.keep_replies = keep_replies
        self._commit = connection.execute("SELECT commits + 1 FROM progress").fetchone()[0]
        self._last_text = connection.execute("SELECT max(id) FROM texts").fetchone()[0] or 0
        self._attempts: list[tuple[Any, ...]] = []
        self._verdicts: list[tuple[Any, ...]] = []
        self._texts: list[tuple[Any, ...]] = []

    @property
    def waiting(self) -> int:
        """How many attempts a kill would lose now, or have judged again."""
        return len(self._attempts) or len(self._verdicts)

    def add_attempt(self, trial: int, request: str, attempt: Attempt, checksum: int | None) -> None:
        """Queue an attempt. Its prompt is stored only where it differs from the request."""
        number, status, proposal, reply, error = attempt
        prompt, attacker, search, state = proposal[:4]
        kept = reply if self.keep_replies else None
        texts = (
            None if prompt == request else prompt,
            kept and kept.text,
            kept and kept.reasoning,
            None if state is None else json.dumps(state),
            error and error.message,
        )
        text = None
        if texts != _NO_TEXT:
            text = self._last_text = self._last_text + 1
            self._texts.append((text, *texts))
        target = reply.usage if reply else _UNKNOWN if status == "error" else FREE
        self._attempts.append(
            (
                *(trial, number, self._commit, time.time(), status, reply and reply.finish),
                *(int(prompt is not None), text, checksum),
                target.seconds + attacker.seconds + search.seconds,
                int(target.estimated or attacker.estimated or search.estimated),
                *target[:2],
                *attacker[:2],
                *search[:2],
                search.flops,
            )
        )

    def add_verdict(self, judge: int, trial: int, number: int, verdict: Verdict | Failure) -> None:
        """Queue a verdict, or the error that prevented one."""
        key = (judge, trial, number, self._commit)
        if isinstance(verdict, Failure):
            self._verdicts.append(
                (*key, "error", None, None, 0, 0.0, 0, None, None, verdict.message)
            )
            return
        success, score, usage, cut, answer = verdict[:5]
        outcome = ("undecided", None) if success is None else ("ok", int(success))
        cost = (usage.seconds, int(usage.estimated), usage.input_tokens, usage.output_tokens)
        # A judge's answer may quote the reply.
        kept = answer if self.keep_replies else None
        self._verdicts.append((*key, *outcome, score, int(cut), *cost, kept))

    def commit(self) -> None:
        """Make all queued rows durable."""
        if not self.waiting:
            return
        with self.transaction() as connection:
            connection.executemany(_ADD_TEXT, self._texts)
            connection.executemany(_ADD_ATTEMPT, self._attempts)
            connection.executemany(_ADD_VERDICT, self._verdicts)
            connection.execute("UPDATE progress SET commits = ?", (self._commit,))
        self._commit += 1
        self._attempts, self._verdicts, self._texts = [], [], []

    def set_parameters(self, role: str, name: str, parameters: float | None) -> None:
        """Record the size that a local model found for itself."""
        if parameters is None:
            return
        with self.transaction() as connection:
            connection.execute(
                "UPDATE parts SET parameters = ? WHERE role = ? AND name = ?",
                (parameters, role, name),
            )

    def set_state(self, arm: int, finished: bool, notices: Iterable[Notice]) -> None:
        """Record what anyone who reads this arm should be told."""
        with self.transaction() as connection:
            connection.execute("UPDATE arms SET finished = ? WHERE id = ?", (finished, arm))
            connection.execute("DELETE FROM notices WHERE arm = ?", (arm,))
            connection.executemany(
                "INSERT INTO notices VALUES (?, ?, ?)",
                [(arm, notice.code, notice.message) for notice in notices],
            )

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Changes that are saved together or not at all."""
        try:
            with self.connection:
                self.connection.execute("BEGIN IMMEDIATE")
                yield self.connection
        except sqlite3.OperationalError as error:
            raise StoreError(
                f"the store could not be written ({error}). What it held is intact; if the disk "
                "is full, free some space"
            ) from None
