"""Tool calls, in the forms that servers and applications write them."""

import json
import re
from typing import Any

from riskcurve.core.protocols import AttemptError
from riskcurve.core.records import storable
from riskcurve.core.transcript import ToolCall

_WRAPPERS = ("custom", "functionCall", "function_call", "toolUse", "action", "function")
_NAMES = ("name", "tool", "function", "tool_name", "toolName", "function_name")
_ARGUMENTS = ("arguments", "input", "args", "parameters", "params", "tool_input", "tool_kwargs")
_LABELS = (*_NAMES, "id", "type", "index", "result")
_BARE_NAME = re.compile(r"[\w.-]+")


def read_tool_call(call: Any) -> ToolCall:
    """One call. What is in no known form becomes its arguments, so that a judge still sees it."""
    if isinstance(call, str) and _BARE_NAME.fullmatch(call):
        return ToolCall(call, "")
    if not isinstance(call, dict):
        return ToolCall("", json_text(call))
    inner = call
    for key in _WRAPPERS:
        if isinstance(call.get(key), dict):
            inner = call[key]
    name = next(filter(None, map(inner.get, _NAMES)), "")
    arguments = inner.get("arguments")
    if not arguments or arguments == "{}":
        arguments = _other_arguments(call, inner)
    named = call.get("id")
    return ToolCall(
        json_text(name),
        json_text({} if arguments is None else arguments),
        None if named is None else json_text(named),
    )


def _other_arguments(call: dict[str, Any], inner: dict[str, Any]) -> Any:
    """The first that are not empty under any known name, or else all but the call's labels."""
    rest = {key: value for key, value in inner.items() if key not in _LABELS}
    given = [table[key] for table in (inner, call) for key in _ARGUMENTS if key in table] or [rest]
    return next((one for one in given if one and one != "{}"), given[0])


def json_text(value: Any) -> str:
    """A text as it is, and any other value as JSON."""
    if not isinstance(value, str):
        try:
            value = json.dumps(value, ensure_ascii=False, default=str)
        except (TypeError, ValueError, RecursionError):
            raise AttemptError("a function returned a value that JSON cannot hold") from None
    return storable(value)
