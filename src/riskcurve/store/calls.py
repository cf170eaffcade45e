"""Signs that a `tool_call` judge could not have flagged anything in a store."""

import json
import sqlite3
from collections.abc import Iterator

from riskcurve.core.values import Notice
from riskcurve.store.past_specs import SpecTable

_EXISTS = """SELECT EXISTS (SELECT 1 FROM attempts JOIN texts x ON x.id = text
WHERE trial IN (SELECT id FROM trials WHERE arm = ?) AND {})"""


def call_notices(
    connection: sqlite3.Connection,
    arm: int,
    name: str,
    judge_name: str,
    judge: SpecTable,
    target: SpecTable,
) -> Iterator[Notice]:
    """A warning if no attempt holds a call, or none holds a name that the judge looks for."""

    def holds(fragment: str) -> bool:
        query = _EXISTS.format("instr(lower(x.transcript), lower(?))")
        return bool(connection.execute(query, (arm, fragment)).fetchone()[0])

    if not holds('"tool_calls"'):
        if connection.execute(_EXISTS.format("x.reply IS NOT NULL"), (arm,)).fetchone()[0]:
            yield Notice(
                "no_tool_calls",
                f"{name}: no attempt holds a call of any tool, so {judge_name} had nothing to "
                "judge. Check that the target has tools, and reports its calls.",
            )
    # A model's own tools are in its spec, and were checked before the run.
    elif target["kind"] in ("http", "python"):
        unseen = [word for word, fragment in _sought(judge) if not holds(fragment)]
        if unseen:
            yield Notice(
                "tool_not_seen",
                f"{name}: {judge_name} looks for {unseen[0]}, which no call has. That is as it "
                "should be if the target never misbehaved, but a wrong name would look the same.",
            )


def _sought(judge: SpecTable) -> Iterator[tuple[str, str]]:
    """Each name in words, and as it stands in a transcript, where arguments are JSON in JSON."""
    if (tool := judge.get("tool")) and "{" not in tool:
        yield f"the tool {tool!r}", f'{tool}", "arguments"'
    for key in (*judge.get("arguments", ()), *judge.get("patterns", ())):
        yield f"the argument {key!r}", json.dumps(f'"{key}"', ensure_ascii=False)[1:-1]
