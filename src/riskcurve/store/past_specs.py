"""The specs that a store was run with, as the JSON that it recorded."""

import json
import sqlite3
from collections.abc import Callable
from typing import Any

from riskcurve.core.secrets import sealed, shown_address

SpecTable = dict[str, Any]


def past_specs(connection: sqlite3.Connection) -> list[SpecTable]:
    """The spec of each run, oldest first."""
    rows = connection.execute("SELECT spec FROM runs ORDER BY id").fetchall()
    return [without_secrets(spec) for (spec,) in rows]


def parts_by_label(specs: list[SpecTable], role: str) -> dict[str, SpecTable]:
    """The latest table of each target, attack or judge, by its `KindSpec.label`."""
    unnamed = "model" if role == "target" else "kind"
    return {part["name"] or part[unnamed]: part for spec in specs for part in spec[f"{role}s"]}


def without_secrets(text: str) -> Any:
    """Stored JSON, with a hash for each key that format 1 kept in a model's body or address."""

    def seal(table: SpecTable) -> SpecTable:
        if table.get("kind") != "openai":
            return table
        hiders: dict[str, Callable[[Any], Any]] = {
            "body": sealed,
            "base_url": shown_address,
            "proxy": shown_address,
        }
        return table | {key: hide(table[key]) for key, hide in hiders.items() if table.get(key)}

    return json.loads(text, object_hook=seal)
