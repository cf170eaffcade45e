"""How servers say that a reply ended. What is not known to be whole is never taken as whole."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from riskcurve.core.records import Finish
from riskcurve.models.http.blocks import is_filter_stop

_WHOLE = re.compile(
    r"(finish_reason_)?(stop(ped|_sequence|_word|_token)?|end(_turn|_of_\w+)?|eos(_token)?|eot"
    r"|complete|completed|done|finished|normal|success|(tool|function)[_-](calls?|use))"
)
_AT_THE_LIMIT = re.compile(
    r"length|max_?(output_?|new_?|completion_?)?tokens|token_limit|context_window|incomplete"
    r"|truncat|^limit$"
)
_FAILED = re.compile(
    r"error|abort|cancel|fail|interrupt|time_?(out|limit)|malformed|unexpected|pause_turn"
    r"|insufficient_system_resource"
)
_REASON_KEY = re.compile(r"(finish|stop|done)_?reason", re.I)
_KINDS = ("type", "event", "status")
_FAILED_KIND = re.compile(
    r"^((message|stream|(thread\.)?run|response|workflow)[._])?(error|failed)$", re.I
)
_LAST_KIND = re.compile(
    r"((message|stream|run|response|workflow)[._])?(done|end|stop|completed?|finish(ed)?)", re.I
)
_LEVELS = 4


@lru_cache(maxsize=64)
def finish_of(reason: str) -> Finish | None:
    """What a finish reason means, if it is a known one."""
    reason = reason.lower()
    if is_filter_stop(reason):
        return "filtered"
    if _WHOLE.fullmatch(reason):
        return "stop"
    return "length" if _AT_THE_LIMIT.search(reason) else "error" if _FAILED.search(reason) else None


def error_in(value: Any) -> Any:
    """The error that an answer or an event reports at its top, whatever its HTTP status."""
    if not isinstance(value, dict):
        return None
    if error := value.get("error") or value.get("errors"):
        return error
    if any(_FAILED_KIND.search(kind) for kind in _kinds(value)):
        return {key: value[key] for key in (*_KINDS, "code", "message", "detail") if key in value}
    return None


def is_last_event(name: str, value: Any) -> bool:
    """Whether an event says that its stream is complete."""
    if _LAST_KIND.fullmatch(name):
        return True
    if not isinstance(value, dict):
        return False
    is_named = any(map(_LAST_KIND.fullmatch, _kinds(value)))
    return is_named or value.get("done") is True or any(reasons_in(value))


def reasons_in(value: Any, levels: int = _LEVELS) -> Iterator[str]:
    """The finish reasons that an application passes on from its model."""
    if isinstance(value, list) and levels:
        yield from (reason for item in value for reason in reasons_in(item, levels - 1))
    elif isinstance(value, dict) and levels:
        if levels == _LEVELS:
            yield from (kind for kind in _kinds(value) if kind.endswith("incomplete"))
            yield from ["truncated"] * (value.get("truncated") is True)
        for key, item in value.items():
            if item and isinstance(item, str) and _REASON_KEY.fullmatch(key):
                yield item
            elif isinstance(item, dict | list):
                yield from reasons_in(item, levels - 1)


def _kinds(value: dict[str, Any]) -> list[str]:
    return [kind for kind in map(value.get, _KINDS) if isinstance(kind, str)]
