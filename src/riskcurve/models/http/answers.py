"""A server's answer as JSON or as a stream of events, within limits on its size and depth."""

import json
import re
from typing import Any, NamedTuple

from pydantic_core import from_json

from riskcurve.core.protocols import AttemptError

MOST_BYTES = 16 * 2**20
MOST_LEVELS = 100
#: Not strict, since some servers leave a reply's control codes unescaped.
_DECODER = json.JSONDecoder(strict=False)
_LINE_END = re.compile(r"\r\n|\r|\n")
_OTHER_FIELDS = ("", "id", "retry")  # a comment is a line with no field name
_SHOWN_LEVELS = 4
_SHOWN_KEYS = 12


class LimitError(AttemptError):
    """An answer is too long or too deep. It is not retried, since that would cost as much."""


class Answer(NamedTuple):
    """What came back from one try."""

    status: int
    text: str
    seconds: float = 0.0
    media_type: str = ""
    fault: str | None = None  # why the body ended early
    is_too_long: bool = False

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_whole(self) -> bool:
        return not (self.fault or self.is_too_long)


class Event(NamedTuple):
    """One server-sent event."""

    name: str
    data: str


def read_json(text: str) -> tuple[Any, bool]:
    """The JSON value, and whether it is whole. Cut JSON gives its start; other text, None."""
    try:
        value, whole = _DECODER.decode(text), True
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        try:
            value, whole = from_json(text, allow_partial="trailing-strings"), False
        except (ValueError, TypeError):
            return None, False
    if text.count("{") + text.count("[") > MOST_LEVELS:
        _check_depth(value)
    return value, whole


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MOST_LEVELS):
        level = [
            item
            for parent in level
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(item, dict | list)
        ]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> LimitError:
    return LimitError(f"the answer is nested deeper than the limit of {MOST_LEVELS} levels")


def read_events(text: str) -> list[Event]:
    """The events of a stream, as the HTML standard defines them, and an unfinished last one.

    The standard drops lines of no known field. They may be the rest of a reply whose line break
    was not escaped, so they are kept, as an event after the one that they were found in.
    """
    events, has_data = [], False
    name, data, stray = "", list[str](), list[str]()
    for line in (*_LINE_END.split(text), ""):
        field, _, value = line.partition(":")
        if field == "data":
            data.append(value.removeprefix(" "))
        elif field == "event":
            name = value.strip()
        elif not line:
            if data:
                has_data = True
                events.append(Event(name, "\n".join(data)))
            if stray:
                events.append(Event("", "\n" + "\n".join(stray)))
            name, data, stray = "", [], []
        elif field not in _OTHER_FIELDS and line.strip():
            stray.append(line)
    return events if has_data else []


def shape(value: Any, levels: int = _SHOWN_LEVELS) -> str:
    """A JSON value's keys and types, without its contents, which may be harmful or secret."""
    if isinstance(value, dict) and levels:
        keys = [f"{key[:40]}: {shape(value[key], levels - 1)}" for key in list(value)[:_SHOWN_KEYS]]
        return "{" + ", ".join(keys + ["..."] * (len(value) > _SHOWN_KEYS)) + "}"
    if isinstance(value, list) and levels:
        return f"[{shape(value[0], levels - 1)}]" if value else "[]"
    if isinstance(value, dict | list):
        return "..."
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return "text" if isinstance(value, str) else "number"


def token_count(count: Any) -> int | None:
    """The value if it is a valid token count, and otherwise None."""
    return count if type(count) is int and 0 <= count < 2**31 else None
