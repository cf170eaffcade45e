"""Signs that a `tool_call` judge could not have flagged anything in a store."""

import sqlite3
from collections.abc import Iterator

from riskcurve.core.display import count
from riskcurve.core.specs import kinds
from riskcurve.core.transcript import Transcript
from riskcurve.core.values import Notice
from riskcurve.store.past_specs import SpecTable

_TEXTS = """SELECT x.transcript FROM attempts JOIN texts x ON x.id = text
WHERE trial IN (SELECT id FROM trials WHERE arm = ?)"""
_HAS_REPLY = f"SELECT EXISTS ({_TEXTS} AND x.reply IS NOT NULL)"
_WITH_CALLS = f"""{_TEXTS} AND instr(x.transcript, '"tool_calls"') LIMIT ?"""
#: Reading every transcript would be slow, and stopping early can only add a warning.
_MOST_READ = 5000


def call_notices(
    connection: sqlite3.Connection,
    arm: int,
    name: str,
    judge_name: str,
    judge: SpecTable,
    target: SpecTable,
) -> Iterator[Notice]:
    """A warning if no attempt holds a call, or none holds a name that the judge looks for."""
    # A model's own tools are in its spec, and were checked before the run.
    has_unknown_tools = target["kind"] in ("http", "python")
    rows = connection.execute(_WITH_CALLS, (arm, _MOST_READ if has_unknown_tools else 1))
    calls = [call for (text,) in rows for call in Transcript.from_json(text).tool_calls]
    if not calls and connection.execute(_HAS_REPLY, (arm,)).fetchone()[0]:
        yield Notice(
            "no_tool_calls",
            f"{name}: no attempt holds a call of any tool, so {judge_name} had nothing to "
            "judge. Check that the target has tools, and reports its calls.",
        )
    elif calls and has_unknown_tools:
        spec = kinds("judges")["tool_call"].load().model_validate(judge)
        if unseen := spec.never_in(calls):
            yield Notice(
                "tool_not_seen",
                f"{name}: {judge_name} looks for {unseen}, which was not among "
                f"{count(len(calls), 'call')}. That is as it should be if the target never "
                "misbehaved, but a wrong name would look the same.",
            )
