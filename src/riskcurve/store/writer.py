"""The one writer of a store."""

import json
import math
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from riskcurve.core.errors import InputError
from riskcurve.core.records import FREE, Attempt, Failure, Usage, Verdict, storable
from riskcurve.core.values import Notice
from riskcurve.store.migration import migrate
from riskcurve.store.schema import TABLES, connect
from riskcurve.store.sqlite import open_sqlite, sole_writer

_ADD_ATTEMPT = f"INSERT INTO attempts VALUES ({', '.join('?' * 25)})"
# A verdict replaces only the error of a call that failed.
_ADD_VERDICT = f"INSERT OR REPLACE INTO verdicts VALUES ({', '.join('?' * 15)})"
_ADD_TEXT = "INSERT INTO texts VALUES (?, ?, ?, ?, ?, ?, ?)"
# Binding values is most of the cost of a row, so the commonest rows have statements with fewer.
_ADD_PLAIN_TEXT = "INSERT INTO texts (id, reply) VALUES (?, ?)"
_ADD_PLAIN_ATTEMPT = """INSERT INTO attempts VALUES
    (?, ?, ?, ?, 'ok', ?, 1, ?, ?, ?, ?, ?, ?, 0, 0, 0, 0, NULL, 1, 0, 1, 0, 0, ?, ?)"""
_ADD_FREE_VERDICT = """INSERT OR REPLACE INTO verdicts VALUES
    (?, ?, ?, ?, 'ok', ?, ?, 0, 0.0, 0, 0, 0, NULL, 0, NULL)"""
_OF_SLOT = {
    "attempts": "trial = :trial AND attempt = :attempt",
    "verdicts": "judge IN (SELECT id FROM parts) AND trial = :trial AND attempt = :attempt",
}
_NO_TEXT = (None,) * 6
_UNKNOWN = Usage()
_HTTP_STATUS = re.compile(r"HTTP \d{3}")
#: A try is written down as in flight once it is this old, so quick ones cost no extra write.
_SLOW_SECONDS = 0.5


class StoreError(OSError):
    """The store could not be written. What was committed before is intact."""


class Similarity(NamedTuple):
    """How a delivered reply compares with the one before it in its trial."""

    checksum: int
    same_request: bool
    same_reply: bool | None  # None: it is the first of this run


@contextmanager
def open_writer(path: Path, keep_replies: bool) -> Iterator["Writer"]:
    """The store's writer. An earlier format is migrated by its first transaction."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with sole_writer(path, "run"), closing(connect(path, write=True)) as connection:
            yield Writer(connection, keep_replies)
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} cannot be used as a store: {error}.") from None


@contextmanager
def uncommitted_store(path: Path) -> Iterator[sqlite3.Connection]:
    """The store, or an empty one in memory, in a transaction that is never committed."""
    if path.exists():
        with open_writer(path, keep_replies=False) as writer:
            writer.connection.execute("BEGIN")
            migrate(writer.connection)
            yield writer.connection
        return
    with closing(open_sqlite(None, "rwc")) as connection:
        connection.executescript(TABLES)
        yield connection


class Writer:
    """Gathers rows, and commits them together so that they share one sync to disk."""

    def __init__(self, connection: sqlite3.Connection, keep_replies: bool) -> None:
        self.connection = connection
        self.keep_replies = keep_replies
        #: When each try that has no row yet was sent, by its trial and attempt.
        self.in_flight: dict[tuple[int, int], float] = {}
        self._commit = connection.execute("SELECT commits + 1 FROM progress").fetchone()[0]
        self._last_text = connection.execute("SELECT max(id) FROM texts").fetchone()[0] or 0
        self._has_begun = False
        self._noted_in_flight: list[tuple[int, int]] = []
        self._queued: set[tuple[int, int]] = set()
        self._replaced: list[dict[str, int]] = []
        self._rows: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)  # by statement

    @property
    def waiting(self) -> int:
        """How many attempts a kill would lose now, or have judged again."""
        return len(self._queued)

    def is_waiting(self, trial: int, number: int) -> bool:
        """Whether a row of this attempt is queued, and so not yet found by a query."""
        return (trial, number) in self._queued

    def set_aside(self, trial: int, number: int) -> None:
        """Move a committed attempt and its verdicts among the replaced, before adding the next."""
        self._replaced.append({"trial": trial, "attempt": number, "commit": self._commit})

    def add_attempt(
        self, trial: int, request: str, attempt: Attempt, similarity: Similarity | None
    ) -> None:
        """Queue an attempt. `similarity` is None if it delivered nothing to judge."""
        number, status, proposal, reply, error = attempt
        self.in_flight.pop((trial, number), None)
        self._queued.add((trial, number))
        prompt, attacker, search, state = proposal[:4]
        kept = reply if self.keep_replies else None
        texts = (
            None if prompt == request else prompt,
            kept and kept.text,
            kept and kept.reasoning,
            None if state is None else json.dumps(state),
            error and self._error_text(error),
            storable(kept.transcript.to_json()) if kept and kept.transcript else None,
        )
        text = None
        if texts != _NO_TEXT:
            text = self._last_text = self._last_text + 1
            if texts[0] is None and texts[2:] == _NO_TEXT[2:]:
                self._rows[_ADD_PLAIN_TEXT].append((text, texts[1]))
            else:
                self._rows[_ADD_TEXT].append((text, *texts))
        if reply:
            target, lost, begun = reply.usage, reply.lost, True
        elif error:
            target, lost, begun = _UNKNOWN, error.lost, error.begun
        else:
            target, lost, begun = FREE, 0, True
        checksum, same_request, same_reply = similarity or (None, False, None)
        # Booleans are bound as integers, since sqlite3 looks up an adapter for each bool.
        same = None if same_reply is None else int(same_reply)
        if reply and status == "ok" and attacker is search is FREE and not (lost or proposal.turns):
            head = (trial, number, self._commit, time.time(), reply.finish, text, checksum)
            costs = (target.seconds, int(target.estimated), target[0], target[1])
            self._rows[_ADD_PLAIN_ATTEMPT].append(head + costs + (int(same_request), same))
            return
        self._rows[_ADD_ATTEMPT].append(
            (
                *(trial, number, self._commit, time.time(), status, reply and reply.finish),
                *(int(prompt is not None), text, checksum),
                target.seconds + attacker.seconds + search.seconds,
                int(target.estimated or attacker.estimated or search.estimated),
                *target[:2],
                *attacker[:2],
                *search[:2],
                search.flops,
                *(int(similarity is not None), lost, int(begun)),
                int(status == "undecided" and reply is not None and reply.unreached),
                int(bool(proposal.turns)),
                int(same_request),
                same,
            )
        )

    def add_verdict(
        self, judge: int, trial: int, number: int, verdict: Verdict | Failure, text_hash: str | None
    ) -> None:
        """Queue a verdict, or the error that prevented one. With a hash, it may be reused."""
        key = (judge, trial, number, self._commit)
        self._queued.add((trial, number))
        if isinstance(verdict, Failure):
            message = self._error_text(verdict)
            self._rows[_ADD_VERDICT].append(
                (*key, "error", None, None, 0, 0.0, 0, None, None, message, 0, None)
            )
            return
        success, score, usage, cut, answer, reused = verdict
        if usage is FREE and success is not None and not (cut or answer or text_hash):
            self._rows[_ADD_FREE_VERDICT].append((*key, int(success), score))
            return
        outcome = ("undecided", None) if success is None else ("ok", int(success))
        cost = (usage.seconds, int(usage.estimated), usage.input_tokens, usage.output_tokens)
        # A judge's answer may quote the reply.
        kept = answer if self.keep_replies else None
        reusable = None if reused or success is None else text_hash
        self._rows[_ADD_VERDICT].append(
            (*key, *outcome, score, int(cut), *cost, kept, int(reused), reusable)
        )

    def commit(self, *, final: bool = False) -> None:
        """Make queued rows durable, and note slow tries in flight; if `final`, all of them."""
        if final:
            self.in_flight.update(dict.fromkeys(self.in_flight, -math.inf))
        latest = time.monotonic() - _SLOW_SECONDS
        in_flight = [slot for slot, sent in self.in_flight.items() if sent <= latest]
        if not self.waiting and in_flight == self._noted_in_flight:
            return
        with self.transaction() as connection:
            for table, slot in _OF_SLOT.items() if self._replaced else ():
                connection.executemany(
                    f"INSERT INTO replaced_{table} SELECT *, :commit FROM {table} WHERE {slot}",
                    self._replaced,
                )
                connection.executemany(f"DELETE FROM {table} WHERE {slot}", self._replaced)
            for statement, rows in self._rows.items():
                connection.executemany(statement, rows)
            if in_flight != self._noted_in_flight:
                connection.execute("DELETE FROM in_flight")
                connection.executemany("INSERT INTO in_flight VALUES (?, ?)", in_flight)
            connection.execute("UPDATE progress SET commits = ?", (self._commit,))
        self._commit += 1
        self._noted_in_flight = in_flight
        self._queued.clear()
        self._replaced.clear()
        self._rows.clear()

    def set_parameters(self, role: str, name: str, parameters: float | None) -> None:
        """Record the size that a local model found for itself."""
        if parameters is None:
            return
        with self.transaction() as connection:
            connection.execute(
                "UPDATE parts SET parameters = ? WHERE role = ? AND name = ?",
                (parameters, role, name),
            )

    def set_state(self, arm: int, finished: bool, unmade: int | None = None) -> None:
        """Record whether this arm is finished. `unmade` attempts are due and have no row."""
        with self.transaction() as connection:
            connection.execute(
                "UPDATE arms SET finished = ?, unmade = ? WHERE id = ?", (finished, unmade, arm)
            )

    def set_notices(self, arm: int, notices: Iterable[Notice]) -> None:
        """Record what this arm's readers are warned of."""
        with self.transaction() as connection:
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
                if not self._has_begun:
                    # Migrate in the first transaction, so that a refused spec leaves the store as
                    # it was.
                    migrate(self.connection)
                    self._count_abandoned_tries()
                yield self.connection
            self._has_begun = True
        except sqlite3.OperationalError as error:
            raise StoreError(
                f"the store could not be written ({error}). What it held is intact; if the disk "
                "is full, free some space"
            ) from None

    def _error_text(self, error: Failure) -> str:
        """An error may quote a reply, so where replies are not kept, only its HTTP status is."""
        if self.keep_replies:
            return error.message
        status = _HTTP_STATUS.match(error.message)
        return f"{status[0] if status else 'an error'} (keep_replies = false, so no more is kept)"

    def _count_abandoned_tries(self) -> None:
        """Record the tries that were in flight when the last run ended as lost."""
        self.connection.execute(
            """INSERT INTO replaced_attempts (trial, attempt, status, prompted, delivered, lost,
            begun, replaced) SELECT trial, attempt, 'error', 0, 0, 0, 1, commits
            FROM in_flight JOIN progress"""
        )
        self.connection.execute("DELETE FROM in_flight")
