"""Opening and locking SQLite files: a run's store, a verdict cache, or another tool's database."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Literal
from urllib.parse import quote_from_bytes

from filelock import FileLock, Timeout

from riskcurve.core.errors import InputError

_BUSY_SECONDS = 60


def open_sqlite(path: Path, mode: Literal["ro", "rw", "rwc"]) -> sqlite3.Connection:
    """Open to read, to write, or to create if need be. Transactions are explicit."""
    return sqlite3.connect(
        f"{file_uri(path.absolute())}?mode={mode}",
        uri=True,
        timeout=_BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,  # in a notebook, a run has a thread of its own
    )


def file_uri(path: PurePath) -> str:
    """An absolute path as SQLite takes it: a UNC path's server goes in the path, not before it."""
    text = path.as_posix()
    rooted = text if text.startswith("/") else f"/{text}"
    return f"file://{quote_from_bytes(rooted.encode(errors='surrogateescape'), safe='/:')}"


@contextmanager
def sole_writer(path: Path, other: str) -> Iterator[None]:
    """Hold the file's lock, which the system frees however the process ends."""
    lock = FileLock(f"{path.resolve()}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{path} is in use by another {other}. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        lock.release()
