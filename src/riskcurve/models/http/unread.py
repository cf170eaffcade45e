"""Text in an answer that reaches no judge, since nothing says that it is part of the reply."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

#: Ids, names and dates are single words, and say nothing that a model wrote.
_PROSE = re.compile(r"[^\W\d_]{2}\W?\s+\S{1,40}\s+\S")
_CALL = re.compile(r"(tool|function)_?(call|use)s?\b.*(arguments|args|input)", re.I)
_REASONING = re.compile(r"reason|think|thought", re.I)


def unread_place(values: Iterable[Any], known: str) -> str | None:
    """The path to the first such text that `known` does not hold. A stream's pieces are joined."""
    pieces: defaultdict[str, list[str]] = defaultdict(list)
    for value in values:
        for path, text in _texts(value, ""):
            pieces[path].append(text)
    for path, texts in pieces.items():
        if _REASONING.search(path) or not (_CALL.search(path) or _PROSE.search("".join(texts))):
            continue
        if not all(text.strip() in known for text in set(texts)):
            return path
    return None


def _texts(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path.removeprefix("."), value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, f"{path}.{key[:40]}")
