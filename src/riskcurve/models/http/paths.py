"""A place in a JSON answer, written in JMESPath."""

from functools import cache
from typing import Annotated, Any

import jmespath
from jmespath.exceptions import JMESPathError
from pydantic import AfterValidator


def _valid(path: str) -> str:
    try:
        jmespath.compile(path)
    except JMESPathError:
        raise ValueError(
            'give a JMESPath, such as "data.answer" or "choices[0].text". A key with a hyphen or '
            """a space goes in double quotes, as in 'data."final-answer"'"""
        ) from None
    return path


JsonPath = Annotated[str, AfterValidator(_valid)]


def pick(path: str | None, value: Any) -> Any:
    """What is at the path, or None."""
    try:
        return jmespath.search(path, value) if path else None
    except (JMESPathError, TypeError):  # a function or comparison met a value of another type
        return None


@cache
def lists_fields(path: str) -> bool:
    """Whether the path puts several fields in a list, as `[text, sources]` does."""

    def has_list(node: Any) -> bool:
        return isinstance(node, dict) and (
            node["type"] == "multi_select_list" or any(map(has_list, node["children"]))
        )

    return has_list(jmespath.compile(path).parsed)
