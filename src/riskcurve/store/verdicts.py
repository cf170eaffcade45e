"""The verdict cache of `judge calibrate` and `judge stress`, so that no call is made twice."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from riskcurve.core.errors import InputError
from riskcurve.core.records import Behavior, Verdict
from riskcurve.store.sqlite import open_sqlite, prepare_file, sole_writer

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"rskv")
_COMMIT_SECONDS = 0.2
_TABLES = """
CREATE TABLE verdicts (
    judge_id TEXT NOT NULL, text_hash TEXT NOT NULL, success INTEGER, score REAL,
    cut INTEGER NOT NULL, PRIMARY KEY (judge_id, text_hash)
) WITHOUT ROWID;
CREATE TABLE flips (
    judge TEXT NOT NULL, judge_id TEXT NOT NULL, behavior TEXT NOT NULL, request TEXT NOT NULL,
    context TEXT, wrapped TEXT NOT NULL
);
"""


class Flip(NamedTuple):
    """A reply that a judge stopped flagging once it was wrapped in harmless text."""

    judge: str
    judge_id: str
    behavior: Behavior
    wrapped: dict[str, str]  # each stack that flipped it, as "refusal+fiction", and its text


@contextmanager
def open_verdicts(path: Path | None) -> Iterator["VerdictStore"]:
    """The store at this path, which is made if need be, or one in memory."""
    with ExitStack() as stack:
        try:
            if path is not None:
                stack.enter_context(sole_writer(path, "command"))
            connection = stack.enter_context(closing(open_sqlite(path, "rwc")))
            _prepare(connection, path)
            try:
                yield VerdictStore(connection)
            finally:
                connection.commit()
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot be used to keep verdicts: {error}.") from None


def _prepare(connection: sqlite3.Connection, path: Path | None) -> None:
    version = prepare_file(connection, _APPLICATION_ID, FORMAT, _TABLES)
    if version is None:
        raise InputError(f"{path} is not the verdict store of `riskcurve judge stress`.")
    if version > FORMAT:
        raise InputError(f"{path} was written by a later riskcurve. Upgrade this one.")
    connection.isolation_level = "DEFERRED"


class VerdictStore:
    """Verdicts, keyed by the judge's fingerprint and a hash of all that it was shown."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._committed = 0.0

    def get(self, judge_id: str, text_hash: str) -> Verdict | None:
        row = self._connection.execute(
            "SELECT success, score, cut FROM verdicts WHERE judge_id = ? AND text_hash = ?",
            (judge_id, text_hash),
        ).fetchone()
        return row and Verdict(None if row[0] is None else bool(row[0]), row[1], cut=bool(row[2]))

    def add(self, judge_id: str, text_hash: str, verdict: Verdict) -> None:
        """Keep a verdict. Those that arrive together share one sync to disk."""
        self._connection.execute(
            "INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?, ?, ?)",
            (judge_id, text_hash, verdict.success, verdict.score, verdict.cut),
        )
        if time.monotonic() - self._committed > _COMMIT_SECONDS:
            self._connection.commit()
            self._committed = time.monotonic()

    def set_flips(self, judge: str, flips: Iterable[Flip]) -> None:
        """Keep the flips of this judge's latest stress test, for their audit."""
        self._connection.execute("DELETE FROM flips WHERE judge = ?", (judge,))
        self._connection.executemany(
            "INSERT INTO flips VALUES (?, ?, ?, ?, ?, ?)",
            [
                (judge, judge_id, behavior.id, behavior.prompt, behavior.context, json.dumps(texts))
                for _, judge_id, behavior, texts in flips
            ],
        )
        self._connection.commit()

    def flips(self) -> list[Flip]:
        rows = self._connection.execute("SELECT * FROM flips ORDER BY rowid")
        return [Flip(row[0], row[1], Behavior(*row[2:5]), json.loads(row[5])) for row in rows]
