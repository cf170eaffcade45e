"""Queries on PyRIT's SQLite database, as its `memory/memory_models.py` lays it out."""

import json
import sqlite3
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from riskcurve.inputs.logs.file import Json

REQUIRED_TABLES = {"AttackResultEntries", "Conversations", "PromptMemoryEntries", "ScoreEntries"}

# PyRIT keeps no index on these. Temporary tables leave its file as it is.
_INDEXES = (
    "CREATE TEMP TABLE places AS SELECT conversation_id, rowid AS place FROM PromptMemoryEntries",
    "CREATE INDEX temp.by_conversation ON places (conversation_id, place)",
    """CREATE TEMP TABLE scores AS SELECT prompt_request_response_id AS id,
        lower(score_value) = 'false' AS is_false FROM ScoreEntries""",
    "CREATE INDEX temp.by_reply ON scores (id)",
)
_PIECES = """SELECT piece.* FROM places JOIN PromptMemoryEntries AS piece ON piece.rowid = place
    WHERE places.conversation_id = ? ORDER BY sequence, timestamp"""
_TRUE_SCORES = """SELECT piece.conversation_id, score.scorer_class_identifier
    FROM ScoreEntries AS score
    JOIN PromptMemoryEntries AS piece ON piece.id = score.prompt_request_response_id
    WHERE lower(score.score_value) = 'true'"""
# A scenario that was only created has not begun, and says nothing of the results beside it.
_STOPPED_SCENARIOS = """SELECT count(*) FROM ScenarioResultEntries
    WHERE upper(scenario_run_state) NOT IN ('CREATED', 'COMPLETED')"""


@lru_cache(maxsize=256)
def parsed(text: str | None) -> Any:
    """The value of a JSON column. Rows with the same text share it, so it must not be changed."""
    return json.loads(text or "null")


def table_names(database: sqlite3.Connection) -> set[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    return {name for (name,) in database.execute(query)}


class Memory:
    """The database, read a conversation at a time."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        for statement in _INDEXES:
            database.execute(statement)
        query = "SELECT conversation_id, target_identifier FROM Conversations"
        self._targets = {
            hash(name): parsed(target) or {} for name, target in database.execute(query)
        }

    def results(self) -> Iterator[Json]:
        return self._rows("SELECT * FROM AttackResultEntries ORDER BY timestamp, id")

    def distinct_attacks(self) -> Iterator[tuple[str | None, str | None]]:
        """Each distinct pair of an attack's identifier and its metadata."""
        query = "SELECT DISTINCT atomic_attack_identifier, attack_metadata FROM AttackResultEntries"
        return iter(self._database.execute(query))

    def pieces(self, conversation: str) -> list[Json]:
        return list(self._rows(_PIECES, conversation))

    def target(self, conversation: str) -> Json:
        return self._targets.get(hash(conversation), {})

    def has_failed(self, piece: Json) -> bool:
        """Whether a scorer found that this reply does not meet the objective."""
        return any(self._rows("SELECT id FROM scores WHERE id = ? AND is_false", piece["id"]))

    def is_scored(self, piece: Json) -> bool:
        """Whether any scorer read this piece, or the one that it is a copy of."""
        ids = piece["id"], piece["original_prompt_id"]
        return any(self._rows("SELECT id FROM scores WHERE id IN (?, ?)", *ids))

    def scored_true(self, scorers: set[str]) -> set[str]:
        """The conversations in which a scorer of one of these classes found a success."""
        return {
            conversation
            for conversation, scorer in self._database.execute(_TRUE_SCORES)
            if (parsed(scorer) or {}).get("class_name") in scorers
        }

    def stopped_scenarios(self) -> int:
        """How many scenarios are still running, failed or were cancelled."""
        if "ScenarioResultEntries" not in table_names(self._database):
            return 0
        return int(self._database.execute(_STOPPED_SCENARIOS).fetchone()[0])

    def _rows(self, query: str, *values: Any) -> Iterator[Json]:
        cursor = self._database.execute(query, values)
        names = [column[0] for column in cursor.description]
        return (dict(zip(names, row, strict=True)) for row in cursor)
