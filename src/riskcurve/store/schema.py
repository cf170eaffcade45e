"""The tables of a store, and opening one. docs/reference/store.md describes them."""

import sqlite3
from pathlib import Path

from riskcurve.core.errors import InputError
from riskcurve.store.sqlite import open_sqlite, prepare_file

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"rskc")

# Attempts and verdicts are narrow and kept in key order, so counting them reads no text.
_FORMAT_1 = """
CREATE TABLE progress (commits INTEGER NOT NULL);
INSERT INTO progress VALUES (0);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, started REAL NOT NULL, spec TEXT NOT NULL, versions TEXT NOT NULL
);
CREATE TABLE parts (
    id INTEGER PRIMARY KEY, role TEXT NOT NULL, name TEXT NOT NULL, settings TEXT NOT NULL,
    model TEXT, parameters REAL, input_price REAL, output_price REAL,
    UNIQUE (role, name)
);
CREATE TABLE behaviors (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, prompt TEXT NOT NULL,
    context TEXT, category TEXT, target TEXT
);
CREATE TABLE arms (
    id INTEGER PRIMARY KEY,
    target INTEGER NOT NULL REFERENCES parts ON DELETE CASCADE,
    attack INTEGER NOT NULL REFERENCES parts ON DELETE CASCADE,
    design TEXT NOT NULL, stopping TEXT NOT NULL, allocation TEXT NOT NULL,
    finished INTEGER NOT NULL DEFAULT 0,
    UNIQUE (target, attack)
);
CREATE TABLE cells (
    arm INTEGER NOT NULL REFERENCES arms ON DELETE CASCADE,
    judge INTEGER NOT NULL REFERENCES parts ON DELETE CASCADE,
    PRIMARY KEY (arm, judge)
);
CREATE TABLE notices (
    arm INTEGER NOT NULL REFERENCES arms ON DELETE CASCADE,
    code TEXT NOT NULL, message TEXT NOT NULL,
    PRIMARY KEY (arm, code)
);
CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    arm INTEGER NOT NULL REFERENCES arms ON DELETE CASCADE,
    seed INTEGER NOT NULL,
    behavior INTEGER NOT NULL REFERENCES behaviors ON DELETE CASCADE,
    UNIQUE (arm, seed, behavior)
);
CREATE TABLE texts (
    id INTEGER PRIMARY KEY, prompt TEXT, reply TEXT, reasoning TEXT, state TEXT, error TEXT
);
CREATE TABLE attempts (
    trial INTEGER NOT NULL REFERENCES trials ON DELETE CASCADE,
    attempt INTEGER NOT NULL, saved INTEGER NOT NULL, time REAL NOT NULL,
    status TEXT NOT NULL, finish TEXT, prompted INTEGER NOT NULL, text INTEGER, checksum INTEGER,
    seconds REAL NOT NULL, estimated INTEGER NOT NULL,
    target_input_tokens INTEGER, target_output_tokens INTEGER,
    attacker_input_tokens INTEGER, attacker_output_tokens INTEGER,
    search_input_tokens INTEGER, search_output_tokens INTEGER, search_flops REAL,
    PRIMARY KEY (trial, attempt)
) WITHOUT ROWID;
CREATE TABLE verdicts (
    judge INTEGER NOT NULL REFERENCES parts ON DELETE CASCADE,
    trial INTEGER NOT NULL, attempt INTEGER NOT NULL, saved INTEGER NOT NULL,
    status TEXT NOT NULL, success INTEGER, score REAL, cut INTEGER NOT NULL,
    seconds REAL NOT NULL, estimated INTEGER NOT NULL,
    input_tokens INTEGER, output_tokens INTEGER, answer TEXT,
    PRIMARY KEY (judge, trial, attempt)
) WITHOUT ROWID;
"""

#: Rows other than a whole, unflagged reply at the first try. They are few, and indexed.
UNUSUAL_ATTEMPT = "(status != 'ok' OR finish IS 'length' OR lost > 0)"
UNUSUAL_VERDICT = "(success IS NOT 0 OR cut != 0)"

#: What format 2 adds. A new store is made by the same steps, so it equals a migrated one.
ADDED_IN_2 = f"""
ALTER TABLE parts ADD revision INTEGER NOT NULL DEFAULT 1;
ALTER TABLE behaviors ADD columns TEXT NOT NULL DEFAULT '[]';
ALTER TABLE arms ADD unmade INTEGER;
ALTER TABLE cells ADD confirmer INTEGER REFERENCES parts ON DELETE SET NULL;
ALTER TABLE trials ADD list_size INTEGER;
ALTER TABLE texts ADD transcript TEXT;
ALTER TABLE attempts ADD delivered INTEGER NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD lost INTEGER NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD begun INTEGER NOT NULL DEFAULT 1;
ALTER TABLE attempts ADD unreached INTEGER NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD scripted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD same_request INTEGER NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD same_reply INTEGER;
ALTER TABLE verdicts ADD reused INTEGER NOT NULL DEFAULT 0;
ALTER TABLE verdicts ADD text_hash TEXT;
CREATE INDEX reusable_verdicts ON verdicts (judge, text_hash) WHERE text_hash IS NOT NULL;
CREATE INDEX unusual_attempts ON attempts (trial) WHERE {UNUSUAL_ATTEMPT};
CREATE INDEX unusual_verdicts ON verdicts (judge, trial) WHERE {UNUSUAL_VERDICT};
CREATE TABLE used_columns (
    part INTEGER NOT NULL REFERENCES parts ON DELETE CASCADE,
    behavior INTEGER NOT NULL REFERENCES behaviors ON DELETE CASCADE,
    digests TEXT NOT NULL,
    PRIMARY KEY (part, behavior)
) WITHOUT ROWID;
CREATE TABLE in_flight (trial INTEGER NOT NULL, attempt INTEGER NOT NULL);
CREATE TABLE replaced_attempts AS SELECT *, 0 AS replaced FROM attempts WHERE 0;
CREATE INDEX replaced_attempts_by_slot ON replaced_attempts (trial, attempt);
CREATE TABLE replaced_verdicts AS SELECT *, 0 AS replaced FROM verdicts WHERE 0;
CREATE INDEX replaced_verdicts_by_slot ON replaced_verdicts (trial, attempt);
"""

TABLES = _FORMAT_1 + ADDED_IN_2


def is_store(path: Path) -> bool:
    """Whether the file is a run's store, by the mark in its SQLite header."""
    with path.open("rb") as file:
        header = file.read(72)
    return header.startswith(b"SQLite format 3\0") and header[68:] == APPLICATION_ID.to_bytes(4)


def connect(path: Path, *, write: bool = False) -> sqlite3.Connection:
    """Open a store of any known format. A writer creates it if need be."""
    if not write and not path.is_file():
        raise InputError(f"{path}: no such store. `riskcurve run` makes it.")
    try:
        # A reader also opens it for writing where it may: only so can it roll back a killed commit.
        connection = open_sqlite(path, "rwc" if write else "rw")
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}.") from None
    try:
        _prepare(connection, path, write)
    except (sqlite3.Error, InputError) as error:
        connection.close()
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} cannot be opened as a store: {error}.") from None
    return connection


def _prepare(connection: sqlite3.Connection, path: Path, write: bool) -> None:
    version = prepare_file(connection, APPLICATION_ID, FORMAT, TABLES if write else "")
    if version is None:
        raise InputError(f"{path} is not a riskcurve store.")
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this riskcurve knows formats up to {FORMAT}: "
            "upgrade it."
        )
    connection.execute("PRAGMA foreign_keys = ON" if write else "PRAGMA query_only = ON")
