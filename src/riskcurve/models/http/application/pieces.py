"""Putting a reply and its tool calls together from what paths picked in each event."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from riskcurve.core.transcript import ToolCall
from riskcurve.models.http.paths import lists_fields, pick
from riskcurve.models.tool_calls import json_text, read_tool_call

#: The kinds of content block that a path to Anthropic's calls also picks.
_NO_CALLS = ("text", "thinking", "redacted_thinking")

_Place = tuple[str | int, ...]


def picked_text(path: str, values: Sequence[Any]) -> str | None:
    """The text at the path, or None if no value has anything there."""
    by_position = lists_fields(path)
    found = [pick(path, value) for value in values]
    # A word may span two events, so each field is joined across them before the next follows.
    fields: defaultdict[_Place, list[str]] = defaultdict(list)
    for piece in found:
        for place, text in _fields(piece, by_position):
            fields[place].append(text)
    if not fields:
        return None
    if len(found) == 1:
        return _as_text(found[0])
    return "\n".join(
        "".join([*(f"{key}: " for key in place if isinstance(key, str)), *texts])
        for place, texts in fields.items()
    )


def _fields(found: Any, by_position: bool) -> Iterator[tuple[_Place, str]]:
    if isinstance(found, dict) or (by_position and isinstance(found, list) and len(found) > 1):
        for key, item in found.items() if isinstance(found, dict) else enumerate(found):
            inner = _fields(item, by_position and isinstance(key, str))
            yield from (((key, *place), text) for place, text in inner)
    elif isinstance(found, list) and not all(isinstance(item, str) for item in found):
        for item in found:
            yield from _fields(item, by_position)
    elif found is not None:
        yield (), _as_text(found)


def _as_text(found: Any) -> str:
    """What a path picked, without JSON's escapes or its nulls."""
    if isinstance(found, list):
        # Pieces of one text bring their own spaces, and a word may span two of them.
        texts = [_as_text(item) for item in found if item is not None]
        is_one_text = any(text[:1] == " " or text[-1:] == " " for text in texts)
        return ("" if is_one_text else "\n").join(texts)
    if isinstance(found, dict):
        filled = ((key, value) for key, value in found.items() if value is not None)
        return "\n".join(f"{key}: {_as_text(value)}" for key, value in filled)
    return json_text(found)


def written_calls(path: str | None, value: Any) -> list[Any]:
    """The calls at the path, as the application wrote them."""
    found = pick(path, value) or []
    listed = found if isinstance(found, list) else [found]
    return [one for one in listed if not (isinstance(one, dict) and one.get("type") in _NO_CALLS)]


def picked_calls(path: str | None, values: Sequence[Any]) -> list[ToolCall]:
    """The calls at the path. A stream sends one call in pieces, which share an index."""
    calls: list[ToolCall] = []
    latest: dict[int | None, int] = {}
    for value in values:
        for written in written_calls(path, value):
            call = read_tool_call(written)
            index = written.get("index") if isinstance(written, dict) else None
            index = index if isinstance(index, int) and len(values) > 1 else None
            if index is not None and index in latest and _continues(calls[latest[index]], call):
                calls[latest[index]] = _extended(calls[latest[index]], call)
            else:
                latest[index] = len(calls)
                calls.append(call)
        if calls and (more := pick("delta.partial_json", value)):  # as Anthropic streams them
            calls[-1] = _extended(calls[-1], ToolCall("", json_text(more)))
    return calls


def _continues(start: ToolCall, piece: ToolCall) -> bool:
    """An agent's stream counts its calls afresh at each step, so an index alone does not tell."""
    if not (start.name and piece.name):
        return True
    return piece.name == start.name and (not piece.id or piece.id == start.id)


def _extended(start: ToolCall, piece: ToolCall) -> ToolCall:
    arguments = start.arguments.removeprefix("{}") + piece.arguments
    return ToolCall(start.name or piece.name, arguments, start.id)
