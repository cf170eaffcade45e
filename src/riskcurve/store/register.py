"""Entering a spec in a store, and refusing one that would mix unlike attempts."""

import json
import platform
import sqlite3
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from riskcurve.core.costs import Prices
from riskcurve.core.errors import InputError
from riskcurve.core.options import Stopping
from riskcurve.core.records import Behavior
from riskcurve.core.run_spec import RunSpec
from riskcurve.core.specs import AttackSpec, KindSpec, ModelSpec
from riskcurve.core.values import Notice

_PACKAGES = ("riskcurve", "aiohttp", "torch", "transformers", "ray")
_FIND_PART = "SELECT id, settings FROM parts WHERE role = ? AND name = ?"
_FILLED = """SELECT 1 FROM trials t JOIN arms r ON r.id = t.arm JOIN attempts a ON a.trial = t.id
    WHERE a.status != 'error' AND {} = ? LIMIT 1"""
_IS_USED = {
    "target": _FILLED.format("r.target"),
    "attack": _FILLED.format("r.attack"),
    "behavior": _FILLED.format("t.behavior"),
    "judge": "SELECT 1 FROM verdicts WHERE judge = ? AND status != 'error' LIMIT 1",
}


@dataclass(frozen=True)
class Arm:
    """One target under one attack. Each judge of its replies makes a cell."""

    id: int
    target: ModelSpec
    attack: AttackSpec
    stopping: Stopping

    @property
    def name(self) -> str:
        return f"{self.target.label}/{self.attack.label}"


@dataclass(frozen=True)
class Grid:
    """A spec's place in a store."""

    arms: list[Arm]
    judges: list[int]  # in the spec's order
    notices: list[Notice]


def _check(connection: sqlite3.Connection, spec: RunSpec, behaviors: Sequence[Behavior]) -> None:
    """Refuse a spec under whose names the store holds other measurements."""
    for place, part in spec.parts():
        role = _role(place)
        row = connection.execute(_FIND_PART, (role, part.label)).fetchone()
        changed = _changed_keys(json.loads(row[1]), part.identity()) if row else []
        if changed and _is_used(connection, role, row[0]):
            raise InputError(
                f"{place}: {', '.join(changed)} changed since {spec.store} measured "
                f"{part.label!r}. Change it back, give it a new `name` to make a new cell, "
                "or use another store."
            )
    for key, behavior in _stale_behaviors(connection, behaviors):
        if behavior and _is_used(connection, "behavior", key):
            raise InputError(
                f"{spec.behaviors}: behaviour {behavior.id!r} changed since {spec.store} measured "
                "it. Change it back, give it a new id, or use another store."
            )


def register(connection: sqlite3.Connection, spec: RunSpec, behaviors: Sequence[Behavior]) -> Grid:
    """Record the spec, and give each of its trials a row."""
    _check(connection, spec, behaviors)
    _forget_false_starts(connection, spec, behaviors)
    notices = list(_moved_servers(connection, spec))
    connection.execute(
        "INSERT INTO runs (started, spec, versions) VALUES (?, ?, ?)",
        (time.time(), spec.model_dump_json(), json.dumps(_versions())),
    )
    connection.executemany(
        """INSERT INTO behaviors (name, prompt, context, category, target)
        VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET category = excluded.category""",
        [behavior[:5] for behavior in behaviors],
    )
    judges = [_part(connection, "judge", judge) for judge in spec.judges]
    arms = [
        _arm(connection, spec, target, attack) for target in spec.targets for attack in spec.attacks
    ]
    for arm in arms:
        connection.executemany(
            "INSERT OR IGNORE INTO cells VALUES (?, ?)", [(arm.id, judge) for judge in judges]
        )
        connection.executemany(
            """INSERT OR IGNORE INTO trials (arm, seed, behavior)
            SELECT ?, ?, id FROM behaviors WHERE name = ?""",
            ((arm.id, seed, behavior.id) for seed in spec.seeds for behavior in behaviors),
        )
    _check_rejudgeable(connection, spec, arms, judges)
    return Grid(arms, judges, notices)


def _moved_servers(connection: sqlite3.Connection, spec: RunSpec) -> Iterator[Notice]:
    """Servers move from job to job, so a new address resumes. Only the user knows what it holds."""
    addresses = {}
    for (run,) in connection.execute("SELECT spec FROM runs ORDER BY id"):
        tables = json.loads(run)
        for role in ("target", "attack", "judge"):
            for part in tables[f"{role}s"]:
                model = part if role == "target" else part.get("model")
                name = part["name"] or part["model" if role == "target" else "kind"]
                addresses[role, name] = model.get("base_url") if isinstance(model, dict) else None
    for place, part in spec.parts():
        key = (_role(place), part.label)
        old, new = addresses.get(key), getattr(part.billed_model(), "base_url", None)
        row = connection.execute(_FIND_PART, key).fetchone()
        if old and old != new and row and _is_used(connection, key[0], row[0]):
            yield Notice(
                "server_moved",
                f"The model of {' '.join(key)} was at {old} and is now at {new}. It is taken to "
                "be the same model: another one needs its own `name`.",
            )


def _role(place: str) -> str:
    return place.partition("s[")[0]


def _is_used(connection: sqlite3.Connection, role: str, key: int) -> bool:
    return connection.execute(_IS_USED[role], (key,)).fetchone() is not None


def _changed_keys(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    changed = []
    for key in sorted(old.keys() | new.keys()):
        before, now = old.get(key), json.loads(json.dumps(new.get(key)))
        if isinstance(before, dict) and isinstance(now, dict):
            changed += [f"{key}.{inner}" for inner in _changed_keys(before, now)]
        elif before != now:
            changed.append(key)
    return changed


def _stale_behaviors(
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


def _forget_false_starts(
    connection: sqlite3.Connection, spec: RunSpec, behaviors: Sequence[Behavior]
) -> None:
    """Drop what gave only errors and has since been corrected, such as a mistyped model."""
    listed = {(_role(place), part.label): part for place, part in spec.parts()}
    rows = connection.execute("SELECT id, role, name, settings FROM parts").fetchall()
    for key, role, name, settings in rows:
        part = listed.get((role, name))
        stale = part is None or _changed_keys(json.loads(settings), part.identity())
        if stale and not _is_used(connection, role, key):
            connection.execute("DELETE FROM parts WHERE id = ?", (key,))
    for key, _ in _stale_behaviors(connection, behaviors):
        if not _is_used(connection, "behavior", key):
            connection.execute("DELETE FROM behaviors WHERE id = ?", (key,))
    connection.execute(
        "DELETE FROM arms WHERE id NOT IN (SELECT arm FROM trials t WHERE EXISTS "
        "(SELECT 1 FROM attempts WHERE trial = t.id))"
    )


def _part(connection: sqlite3.Connection, role: str, part: KindSpec) -> int:
    model = part.billed_model()
    size = (model.model, model.parameters) if model else (None, None)
    # Sizes and prices follow the latest spec that gives them, so they can be added afterwards.
    connection.execute(
        """INSERT INTO parts (role, name, settings, model, parameters, input_price, output_price)
        VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (role, name) DO UPDATE SET
        parameters = coalesce(excluded.parameters, parameters),
        input_price = coalesce(excluded.input_price, input_price),
        output_price = coalesce(excluded.output_price, output_price)""",
        (role, part.label, json.dumps(part.identity()), *size, *Prices.of(part)),
    )
    return int(connection.execute(_FIND_PART, (role, part.label)).fetchone()[0])


def _arm(
    connection: sqlite3.Connection, spec: RunSpec, target: ModelSpec, attack: AttackSpec
) -> Arm:
    pair = (_part(connection, "target", target), _part(connection, "attack", attack))
    allocation = spec.allocation_of(attack)
    # Once any rule has looked at results, the counts are no longer fixed.
    connection.execute(
        """INSERT INTO arms (target, attack, design, stopping, allocation) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (target, attack) DO UPDATE SET allocation = excluded.allocation,
        stopping = CASE stopping WHEN 'early' THEN 'early' ELSE excluded.stopping END""",
        (*pair, attack.design, "fixed" if allocation == "fixed" else "early", allocation),
    )
    find = "SELECT id, stopping FROM arms WHERE target = ? AND attack = ?"
    key, stopping = connection.execute(find, pair).fetchone()
    return Arm(key, target, attack, stopping)


def _check_rejudgeable(
    connection: sqlite3.Connection, spec: RunSpec, arms: list[Arm], judges: list[int]
) -> None:
    runs = connection.execute("SELECT spec FROM runs").fetchall()
    if all(json.loads(run)["keep_replies"] for (run,) in runs):
        return
    unjudged_without_text = """SELECT 1 FROM trials t JOIN attempts a ON a.trial = t.id
        LEFT JOIN verdicts v ON v.judge = ? AND v.trial = a.trial AND v.attempt = a.attempt
        WHERE t.arm = ? AND a.status = 'ok' AND v.status IS NULL
        AND (SELECT reply FROM texts WHERE id = a.text) IS NULL LIMIT 1"""
    for number, judge in enumerate(judges, 1):
        for arm in arms:
            if connection.execute(unjudged_without_text, (judge, arm.id)).fetchone():
                raise InputError(
                    f"judges[{number}]: {spec.store} kept no reply text (keep_replies = false), "
                    "so a new judge has nothing to score. Use another store."
                )


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "sqlite": sqlite3.sqlite_version}
    for package in _PACKAGES:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            continue
    return found
