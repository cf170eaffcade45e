"""Text in an answer that reaches no judge, since nothing says that it is part of the reply."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

#: Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
#: Ids, names and dates are single words, and say nothing that a model wrote.
_PROSE = re.compile(rf"[^\W\d_]{{2}}\W?\s+\S{{1,40}}\s+\S|[{_UNSPACED}]{{4}}")
#: In a key, or in the value of `type`.
_CALL = re.compile(r"(tool|function|mcp)[_-]?(call|use|input)|input_json", re.I)
_ARGUMENTS = re.compile(r"arguments|args|input|partial_json", re.I)


def unread_place(values: Iterable[Any], known: str) -> str | None:
    """The path to the first such text that `known` does not hold. A stream's pieces are joined."""
    pieces: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)
    for value in values:
        for path, is_typed_call, text in _texts(value, "", False):
            pieces[path, is_typed_call].append(text)
    for (path, is_typed_call), texts in pieces.items():
        is_call = (is_typed_call or _CALL.search(path)) and _ARGUMENTS.search(path)
        if not (is_call or _PROSE.search("".join(texts))):
            continue
        if not all(text.strip() in known for text in set(texts)):
            return path
    return None


def _texts(value: Any, path: str, is_typed_call: bool) -> Iterator[tuple[str, bool, str]]:
    if isinstance(value, str):
        yield path.removeprefix("."), is_typed_call, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, f"{path}[]", is_typed_call)
    elif isinstance(value, dict):
        kind = value.get("type")
        is_typed_call |= isinstance(kind, str) and bool(_CALL.search(kind))
        for key, item in value.items():
            yield from _texts(item, f"{path}.{key[:40]}", is_typed_call)
