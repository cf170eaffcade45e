"""Reading a store of format 1, and migrating it to format 2."""

import json
import sqlite3
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from riskcurve.core.records import Behavior
from riskcurve.core.specs import AttackSpec, kinds
from riskcurve.core.values import Notice
from riskcurve.store.past_specs import parts_by_label, past_specs, without_secrets
from riskcurve.store.schema import ADDED_IN_2, FORMAT
from riskcurve.store.sqlite import format_of

#: What a reader takes for each field that format 1 lacks.
FORMAT_1_FIELDS = {
    "a.delivered": "(a.status = 'ok')",
    "a.lost": "(0)",
    "a.unreached": "(0)",
    "x.transcript": "(NULL)",
    "v.reused": "(0)",
}

#: Kept after migration, since it still applies to the attempts made before.
OLD_STORE = Notice(
    "old_store",
    "Some attempts were stored by riskcurve 0.1, which kept no tool calls, and no trace of tries "
    "that timed out and were sent again. A success in either is missed.",
)

#: Format 1 kept the text that came before a filter's stop, but showed it to no judge.
UNREAD_BLOCKED = """status = 'blocked' AND EXISTS (
    SELECT 1 FROM texts WHERE id = text AND trim(reply, ' ' || char(9, 10, 13)) != '')"""

#: In format 1, only an error's message shows whether the server began to answer.
_NOT_BEGUN = """status = 'error' AND (NOT prompted OR EXISTS (SELECT 1 FROM texts WHERE id = text
    AND (error GLOB 'HTTP 4*' AND error NOT GLOB 'HTTP 408*' OR error GLOB 'HTTP 503*'
    OR error GLOB 'ClientConnector*' OR error GLOB 'ConnectionTimeout*')))"""


def migrate(connection: sqlite3.Connection) -> None:
    """Bring a store up to date within the caller's transaction, so wholly or not at all."""
    if format_of(connection) == FORMAT:
        return
    sizes = list_sizes(connection)
    for statement in ADDED_IN_2.split(";"):  # a script would commit
        connection.execute(statement)
    connection.execute(f"UPDATE attempts SET delivered = 1 WHERE status = 'ok' OR {UNREAD_BLOCKED}")
    connection.execute(f"UPDATE attempts SET begun = 0 WHERE {_NOT_BEGUN}")
    connection.executemany(
        "UPDATE trials SET list_size = ? WHERE id = ?", [(n, key) for key, n in sizes.items()]
    )
    connection.execute(
        """INSERT INTO notices SELECT DISTINCT arm, ?, ? FROM trials t
        WHERE EXISTS (SELECT 1 FROM attempts WHERE trial = t.id)""",
        (OLD_STORE.code, OLD_STORE.message),
    )
    connection.execute("PRAGMA secure_delete = ON")
    for table, column in (("runs", "spec"), ("parts", "settings")):
        for key, text in connection.execute(f"SELECT id, {column} FROM {table}").fetchall():
            if (kept := without_secrets(text)) != json.loads(text):
                update = f"UPDATE {table} SET {column} = ? WHERE id = ?"
                connection.execute(update, (json.dumps(kept), key))
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def list_sizes(connection: sqlite3.Connection) -> dict[int, int | None]:
    """For each trial of a listed attack, its count of prompts, from the recorded file."""
    sizes = {}
    for name, attack in parts_by_label(past_specs(connection), "attack").items():
        if attack["kind"] not in ("prompts", "templates"):
            continue
        spec = _listed_attack(attack["kind"], attack["file"])
        trials = connection.execute(
            """SELECT t.id, b.name, b.prompt, b.context FROM trials t
            JOIN behaviors b ON b.id = t.behavior JOIN arms r ON r.id = t.arm
            JOIN parts p ON p.id = r.attack WHERE p.name = ?""",
            (name,),
        ).fetchall()
        sent = """SELECT nullif(count(DISTINCT coalesce(x.prompt, '')), 0) FROM attempts a
            LEFT JOIN texts x ON x.id = a.text WHERE a.trial = ? AND a.prompted"""
        for key, *behavior in trials:
            listed = spec and spec.list_size(Behavior(*behavior))
            sizes[key] = listed or connection.execute(sent, (key,)).fetchone()[0]
    return sizes


def _listed_attack(kind: str, file: dict[str, str] | None) -> AttackSpec | None:
    """The attack, with its file as the run recorded it. None if that file is no longer valid."""
    with TemporaryDirectory() as folder, suppress(ValueError):
        table = {"kind": kind}
        if file:
            copy = Path(folder, "prompts").with_suffix(Path(file["path"]).suffix)
            copy.write_text(file["text"], encoding="utf-8")
            table["file"] = str(copy)
        spec: AttackSpec = kinds("attacks")[kind].load().model_validate(table)
        return spec
    return None


def unmade_attempts(connection: sqlite3.Connection, arm: dict[str, Any]) -> int | None:
    """The arm's planned attempts that have no row, where its allocation lets them be counted."""
    (name,) = connection.execute("SELECT name FROM parts WHERE id = ?", (arm["attack"],)).fetchone()
    spec = past_specs(connection)[-1]
    attack = parts_by_label([spec], "attack").get(name)
    if attack is None or arm["allocation"] != "fixed":
        return None
    unmade = connection.execute(
        """SELECT total(:planned - (SELECT count(*) FROM attempts
        WHERE trial = t.id AND attempt <= :planned)) FROM trials t WHERE arm = :arm""",
        {"planned": attack["attempts"] or spec["attempts"], "arm": arm["id"]},
    )
    return int(unmade.fetchone()[0])
