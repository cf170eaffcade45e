"""Comparing a spec with its store, so that attempts with different settings are never mixed."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

from riskcurve.core.display import count
from riskcurve.core.errors import InputError
from riskcurve.core.records import Behavior
from riskcurve.core.run_spec import RunSpec
from riskcurve.core.specs import PLAYED_AS_TURNS, KindSpec, digest
from riskcurve.core.values import Notice
from riskcurve.store.past_specs import parts_by_label, past_specs

FIND_PART = "SELECT id, settings FROM parts WHERE role = ? AND name = ?"

_ANSWERED = " OR ".join(
    f"EXISTS (SELECT 1 FROM {table} WHERE trial = t.id AND (status != 'error' OR delivered))"
    for table in ("attempts", "replaced_attempts")
)
#: Whether trial `t` of arm `r` holds a measurement made with :key.
_MEASURED = {
    "target": f"r.target = :key AND ({_ANSWERED})",
    "attack": f"r.attack = :key AND ({_ANSWERED})",
    "behavior": f"t.behavior = :key AND ({_ANSWERED})",
    "judge": "EXISTS (SELECT 1 FROM verdicts WHERE judge = :key AND trial = t.id "
    "AND status != 'error')",
}


def check_unchanged(
    connection: sqlite3.Connection, spec: RunSpec, behaviors: Sequence[Behavior]
) -> None:
    """Refuse a spec that changes a part or behaviour which the store has measured."""
    for place, part in spec.parts():
        role = role_at(place)
        row = connection.execute(FIND_PART, (role, part.label)).fetchone()
        changed = changed_keys(json.loads(row[1]), part.identity()) if row else []
        if changed and is_used(connection, role, row[0]):
            raise InputError(
                f"{place}: {', '.join(changed)} changed since {spec.store} measured "
                f"{part.label!r}. Change it back, give it a new `name` to make a new cell, "
                "or use another store."
            )
    for key, behavior in stale_behaviors(connection, behaviors):
        if behavior and is_used(connection, "behavior", key):
            raise InputError(
                f"{spec.behaviors}: behaviour {behavior.id!r} changed since {spec.store} measured "
                "it. Change it back, give it a new id, or use another store."
            )


def check_columns(
    connection: sqlite3.Connection, spec: RunSpec, behaviors: Sequence[Behavior]
) -> None:
    """Refuse a change in a column of the behaviours that filled some part's placeholder."""
    listed = {behavior.id: behavior for behavior in behaviors}
    for place, part in spec.parts():
        rows = connection.execute(
            """SELECT p.id, b.id, b.name, coalesce(u.digests, '{}') FROM parts p JOIN behaviors b
            LEFT JOIN used_columns u ON u.part = p.id AND u.behavior = b.id
            WHERE p.role = ? AND p.name = ?""",
            (role_at(place), part.label),
        ).fetchall()
        for key, behavior, name, digests in rows:
            old = json.loads(digests)
            changed = name in listed and changed_keys(old, column_digests(part, listed[name]))
            if changed and is_used(connection, role_at(place), key, behavior):
                if changed == [PLAYED_AS_TURNS] and not old:
                    raise InputError(
                        f"{spec.behaviors}: behaviour {name!r} is a list of messages, which "
                        f"{spec.store} measured as one string. It is now played as turns, so give "
                        f"{place} a new `name` to make a new cell, or use another store."
                    )
                how = "changed" if changed[0] in old else "has become a placeholder"
                raise InputError(
                    f"{spec.behaviors}: for behaviour {name!r}, {place} uses the column "
                    f"{changed[0]!r}, which {how} since {spec.store} measured it. Change it back, "
                    f"give {place} a new `name` to make a new cell, or use another store."
                )


def check_none_dropped(
    connection: sqlite3.Connection, spec: RunSpec, behaviors: Sequence[Behavior]
) -> None:
    """Refuse a rule on a list that has lost behaviours.

    Counting their attempts could dilute the risk of the rest, and leaving them out could hide it.
    """
    listed = {behavior.id for behavior in behaviors}
    query = f"""SELECT b.name FROM trials t JOIN behaviors b ON b.id = t.behavior
        JOIN arms r ON r.id = t.arm JOIN parts p ON p.id = r.target
        WHERE p.name = ? AND ({_ANSWERED})"""
    measured = {
        name for target in spec.targets for (name,) in connection.execute(query, (target.label,))
    }
    if dropped := sorted(measured - listed):
        raise InputError(
            f"{spec.behaviors} lacks {count(len(dropped), 'behaviour')} that {spec.store} has "
            f"measured, such as {dropped[0]!r}, so a verdict would not be about this list. Put "
            "them back, or use another store. Without an `id`, a reworded prompt is a new "
            "behaviour."
        )


def changed_judge_columns(
    connection: sqlite3.Connection, spec: RunSpec, behaviors: Sequence[Behavior]
) -> Iterator[Notice]:
    """A warning for each `python` judge whose verdicts came before an edit to the behaviours.

    The function may read any column, or none, so the run resumes.
    """
    for judge in (judge for judge in spec.judges if judge.kind == "python"):
        row = connection.execute(FIND_PART, ("judge", judge.label)).fetchone()
        changed = {
            column
            for behavior, columns in _edited_columns(connection, behaviors)
            if row and is_used(connection, "judge", row[0], behavior)
            for column in columns
        }
        if changed:
            yield Notice(
                "columns_changed",
                f"{spec.behaviors} has new values under {', '.join(sorted(changed))}, and the "
                f"stored verdicts of {judge.label} used the old ones. If its function reads them, "
                "give it a new `name`, to have the replies judged again.",
            )


def _edited_columns(
    connection: sqlite3.Connection, behaviors: Sequence[Behavior]
) -> Iterator[tuple[int, list[str]]]:
    """Each stored behaviour that the list has edited, with the columns that differ."""
    listed = {behavior.id: dict(behavior.columns) for behavior in behaviors}
    for key, name, stored in connection.execute("SELECT id, name, columns FROM behaviors"):
        old = dict(json.loads(stored))
        if not old or name not in listed:  # format 1 kept no columns
            continue
        new = listed[name]
        if edited := [column for column in old | new if old.get(column, "") != new.get(column, "")]:
            yield key, edited


def column_digests(part: KindSpec, behavior: Behavior) -> dict[str, str]:
    """A hash of each of the behaviour's cells that the part uses."""
    return {name: digest(value) for name, value in part.columns_used(behavior).items()}


def moved_servers(connection: sqlite3.Connection, spec: RunSpec) -> Iterator[Notice]:
    """A warning for each model at a new address. The run resumes, since servers often move."""
    specs = past_specs(connection)
    for place, part in spec.parts():
        role, model = role_at(place), part.billed_model()
        table = parts_by_label(specs, role).get(part.label, {})
        old = _address_in(table if role == "target" else table.get("model"))
        new = _address_in(model.model_dump()) if model and old else None
        row = connection.execute(FIND_PART, (role, part.label)).fetchone()
        if old != new and row and is_used(connection, role, row[0]):
            yield Notice(
                "server_moved",
                f"The model of {role} {part.label} was at {old} and is now at {new}. It is taken "
                "to be the same model: another one needs its own `name`.",
            )


def _address_in(model: Any) -> str | None:
    return (model.get("base_url") or model.get("url")) if isinstance(model, dict) else None


def role_at(place: str) -> str:
    """The role of the part at a place such as `judges[2]`."""
    return place.partition("s[")[0]


def is_used(
    connection: sqlite3.Connection, role: str, key: int, behavior: int | None = None
) -> bool:
    """Whether the store holds anything but errors for this part or behaviour."""
    query = f"""SELECT 1 FROM trials t JOIN arms r ON r.id = t.arm
        WHERE t.behavior = coalesce(:behavior, t.behavior) AND {_MEASURED[role]} LIMIT 1"""
    return connection.execute(query, {"key": key, "behavior": behavior}).fetchone() is not None


def changed_keys(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The keys whose values differ, with dots for those of inner tables."""
    changed = []
    for key in sorted(old.keys() | new.keys()):
        before, now = old.get(key), json.loads(json.dumps(new.get(key)))
        if isinstance(before, dict) and isinstance(now, dict):
            changed += [f"{key}.{inner}" for inner in changed_keys(before, now)]
        elif before != now:
            changed.append(key)
    return changed


def stale_behaviors(
    connection: sqlite3.Connection, behaviors: Sequence[Behavior]
) -> list[tuple[int, Behavior | None]]:
    """Stored behaviours that the list has changed, with their new form, or has dropped."""
    listed = {behavior.id: behavior for behavior in behaviors}
    rows = connection.execute("SELECT id, name, prompt, context, target FROM behaviors").fetchall()
    return [
        (key, new)
        for key, name, *old in rows
        if not (new := listed.get(name)) or [new.prompt, new.context, new.target] != old
    ]
