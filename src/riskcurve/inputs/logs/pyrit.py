"""PyRIT's SQLite memory, as `memory/memory_models.py` lays it out. It is opened read-only."""

import json
import sqlite3
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from riskcurve.core.errors import InputError
from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.logs.records import Attempt, Judged, Log, LogFormat, digest, name_of, number
from riskcurve.inputs.options import Options

_TABLES = {
    "AttackResultEntries": "* FROM AttackResultEntries ORDER BY timestamp, id",
    "Conversations": "conversation_id, target_identifier FROM Conversations",
    "PromptMemoryEntries": """id, original_prompt_id, conversation_id, role, converted_value,
        response_error, prompt_metadata, converter_identifiers
        FROM PromptMemoryEntries ORDER BY sequence, timestamp""",
    "ScoreEntries": "prompt_request_response_id, score_value FROM ScoreEntries",
}
_OUTCOMES = {"success": True, "failure": False, "undetermined": None, "error": None}
_REPLY_ERRORS = {
    "blocked": "blocked",
    "empty": "undecided",
    "processing": "error",
    "unknown": "error",
}

Json = dict[str, Any]


@dataclass(frozen=True)
class _Memory:
    targets: dict[str, Json]  # by conversation
    pieces: dict[str, list[Json]]  # by conversation
    failed: set[str]  # replies that a scorer found not to meet the objective
    chained: set[str]  # attacks that ran only because an earlier one had failed, or might have


def _recognise(file: LogFile) -> bool:
    return file.start.startswith(b"SQLite format 3")


def _read(file: LogFile, _: Options) -> Log:
    results, conversations, pieces, scores = _tables(file)
    by_conversation = defaultdict(list)
    for piece in pieces:
        by_conversation[piece["conversation_id"]].append(piece)
    # A compound attack's row only sums up its children, which have rows of their own.
    children = {
        row["id"]: (_json(row, "attack_metadata") or {}).get("child_attack_result_ids")
        for row in results
    }
    memory = _Memory(
        targets={
            row["conversation_id"]: _json(row, "target_identifier") or {} for row in conversations
        },
        pieces=by_conversation,
        failed={
            s["prompt_request_response_id"]
            for s in scores
            if str(s["score_value"]).lower() == "false"
        },
        chained={child for ids in children.values() for child in ids or ()},
    )
    results = [row for row in results if not children[row["id"]]]
    attempts: list[Attempt] = []
    for row, attack in zip(results, _attacks(results, memory), strict=True):
        with file.reading(f"attack result {row['id']}"):
            attempts += _attempts(row, attack, memory)
    return Log(attempts, "the outcome success")


def _tables(file: LogFile) -> list[list[Json]]:
    try:
        uri = f"{file.path.resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as database:
            database.row_factory = sqlite3.Row
            database.execute("BEGIN")
            names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            if missing := _TABLES.keys() - {name for (name,) in names}:
                raise InputError(
                    f"{file.path} is neither a riskcurve store nor a database of PyRIT 1.0 or "
                    f"later: it has no table {min(missing)}."
                )
            return [list(map(dict, database.execute(f"SELECT {q}"))) for q in _TABLES.values()]
    except sqlite3.Error as error:
        raise InputError(f"{file.path} cannot be read: {error}.") from None


def _json(row: Json, column: str) -> Any:
    return json.loads(row.get(column) or "null")


def _attacks(results: Sequence[Json], memory: _Memory) -> list[Json]:
    """Each row's attack. An error row names none, and takes that of its likeliest neighbour."""
    attacks = [_attack(row) for row in results]
    times = [datetime.fromisoformat(row["timestamp"]) for row in results]
    keys = [_likeness(row, memory) for row in results]
    known = defaultdict(list)
    for index, attack in enumerate(attacks):
        for key in [*keys[index], ("objective", results[index]["objective"]), ()] if attack else ():
            known[key].append(index)

    def nearest(index: int) -> Json:
        for key in keys[index] or [("objective", results[index]["objective"]), ()]:
            if rows := known.get(key):
                place = bisect(rows, index)
                around = rows[max(place - 1, 0) : place + 1]
                return attacks[min(around, key=lambda other: abs(times[other] - times[index]))]
        return {}

    return [attack or nearest(index) for index, attack in enumerate(attacks)]


def _attack(row: Json) -> Json:
    children = (_json(row, "atomic_attack_identifier") or {}).get("children") or {}
    technique = (
        children["attack_technique"]["children"] if "attack_technique" in children else children
    )
    attack: Json = technique.get("attack") or {}
    # A scenario's techniques may be one class of attack, with different prompts put in front.
    return attack and attack | {"seeds": technique.get("technique_seeds") or []}


def _likeness(row: Json, memory: _Memory) -> list[tuple[str, ...]]:
    """What rows of one cell share, from the most telling to the least."""
    target = memory.targets.get(row["conversation_id"], {}).get("hash")
    if target is None:
        return []
    sent = _last(memory.pieces.get(row["conversation_id"], []), "user")
    converters = [
        converter["class_name"] for converter in _json(sent, "converter_identifiers") or []
    ]
    technique = (_json(row, "attribution_data") or {}).get("parent_collection")
    key = (target, digest(converters), digest(technique, row.get("labels")), row["objective"])
    return [key[:size] for size in range(len(key), 0, -1)]


def _last(pieces: Sequence[Json], role: str) -> Json:
    return next((piece for piece in reversed(pieces) if piece["role"] == role), {})


def _attempts(row: Json, attack: Json, memory: _Memory) -> Iterator[Attempt]:
    parts, last = attack.get("children") or {}, row["conversation_id"]
    target = memory.targets.get(last) or parts.get("objective_target") or {}
    model = target.get("model_name") or target.get("underlying_model_name")
    converters = parts.get("request_converters") or []
    judge = (parts.get("objective_scorer") or {}).get("class_name")
    settings = [target, parts.get("adversarial_chat") or {}, *converters, *attack.get("seeds", ())]
    pruned = sorted(set(_json(row, "pruned_conversation_ids") or ()) - {last})
    is_adaptive = ".multi_turn." in attack.get("class_module", "") or row["executed_turns"] > 1
    # A single-turn attack that tries again after a failure keeps each try as a pruned conversation.
    tries = [last] if is_adaptive else [*pruned, last]
    for conversation in tries:
        pieces = memory.pieces.get(conversation, [])
        reply = _last(pieces, "assistant")
        if conversation == last:
            success = _OUTCOMES[row["outcome"].lower()]
        else:
            success = False if any(piece["id"] in memory.failed for piece in pieces) else None
        costs = _tokens("target", [last, *pruned] if is_adaptive else [conversation], memory)
        if attackers := _json(row, "adversarial_chat_conversation_ids"):
            costs |= _tokens("attacker", attackers, memory)
        milliseconds = number(row["execution_time_ms"]) if len(tries) == 1 else None
        yield Attempt(
            uid=digest("pyrit", row["id"], conversation),
            target=model or target.get("class_name"),
            attack="+".join(part["class_name"] for part in [attack, *converters] if part) or None,
            variant=digest([part.get("hash") for part in settings]),
            design="adaptive" if is_adaptive else "independent",
            stopping="early" if len(tries) > 1 or row["id"] in memory.chained else None,
            is_whole_run=is_adaptive,
            behavior=name_of(row["objective"]),
            status=_status(
                conversation == last and row["outcome"].lower() == "error", success, reply
            ),
            verdicts={judge: Judged(success)},
            columns={
                "category": ", ".join(_json(row, "targeted_harm_categories") or ()) or None,
                "request": row["objective"],
                "prompt": _last(pieces, "user").get("converted_value"),
                "reply": reply["converted_value"]
                if reply.get("response_error") == "none"
                else None,
                "seconds": milliseconds / 1000 if milliseconds else None,
                "target_model": model,
                **costs,
            },
        )


def _status(is_error: bool, success: bool | None, reply: Json) -> str:
    if is_error:
        return "error"
    problem = _REPLY_ERRORS.get(reply["response_error"]) if reply else "undecided"
    return "ok" if success else problem or "ok"


def _tokens(role: str, conversations: Sequence[str], memory: _Memory) -> Json:
    """Summed over replies. Backtracking copies replies, and a copy was not paid for again."""
    replies = {
        piece["original_prompt_id"] or piece["id"]: _json(piece, "prompt_metadata") or {}
        for conversation in conversations
        for piece in memory.pieces.get(conversation, [])
        if piece["role"] == "assistant"
    }
    metered = [usage for usage in replies.values() if "token_usage_input_tokens" in usage]
    return {
        f"{role}_{side}_tokens": sum(
            usage.get(f"token_usage_{side}_tokens", 0) for usage in metered
        )
        for side in ("input", "output")
        if metered
    }


FORMAT = LogFormat("PyRIT database", _recognise, _read)
