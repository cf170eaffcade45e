"""Tool calls, in the forms that servers and applications write them."""

import json
from typing import Any

from riskcurve.core.protocols import AttemptError
from riskcurve.core.records import storable
from riskcurve.core.transcript import ToolCall

_ARGUMENTS = ("arguments", "input", "args", "parameters")
_LABELS = ("name", "tool", "id", "type", "index", "result")


def read_tool_call(call: Any) -> ToolCall:
    """One call. What is in no known form becomes its arguments, so that a judge still sees it."""
    if not isinstance(call, dict):
        return ToolCall("", json_text(call))
    inner = next((call[k] for k in ("function", "custom") if isinstance(call.get(k), dict)), call)
    name = inner.get("name") or inner.get("tool") or inner.get("function") or ""
    rest = {key: value for key, value in inner.items() if key not in _LABELS}
    given = [table[key] for table in (inner, call) for key in _ARGUMENTS if key in table] or [rest]
    arguments = next((one for one in given if one and one != "{}"), given[0])
    named = call.get("id")
    return ToolCall(
        json_text(name),
        json_text({} if arguments is None else arguments),
        None if named is None else json_text(named),
    )


def json_text(value: Any) -> str:
    """A text as it is, and any other value as JSON."""
    if not isinstance(value, str):
        try:
            value = json.dumps(value, ensure_ascii=False, default=str)
        except (TypeError, ValueError, RecursionError):
            raise AttemptError("a function returned a value that JSON cannot hold") from None
    return storable(value)
