"""A file whose format is not yet known."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from json import JSONDecodeError
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from riskcurve.core.errors import InputError
from riskcurve.core.values import Notice
from riskcurve.tables.text import (
    BadJsonError,
    cut_off,
    first_bytes,
    is_json_lines,
    json_lines,
    parse_json,
    read_document,
    read_json,
    read_start,
)

_OBJECT = re.compile(r'\s*\{\s*"')
_LIST = re.compile(r'\s*\[\s*\{\s*"')
_LONGEST_TOKEN = 12  # an escaped surrogate pair, inside which a document may end


class LogFile:
    """What recognising a format looks at. Each part is read once, when it is first needed."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.path, self.encoding = path, encoding
        self.start = first_bytes(path)
        self.notices: list[Notice] = []
        self._is_cut = False

    @cached_property
    def first(self) -> dict[str, Any]:
        """A whole JSON object, or the first of a list or of JSON Lines; empty for other files."""
        if _LIST.match(self._top):  # JSON Lines, gathered into one array
            with suppress(ValueError):
                return dict(from_json(self._top, allow_partial=True)[0])
        if not _OBJECT.match(self._top):
            return {}
        if is_json_lines(self.path, self._top):
            return next((record for _, record in json_lines(self.path, self.encoding, [])), {})
        return self._document()

    @cached_property
    def _top(self) -> str:
        is_json = self.start.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n").startswith((b"{", b"["))
        return read_start(self.path, self.encoding) if is_json else ""

    def release(self) -> None:
        """Forget the parsed document, so that many files need the memory of one."""
        self.first = {}

    def lines(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each line's place, for `reading`, and its object."""
        records: Iterator[tuple[int, dict[str, Any]]]
        if _LIST.match(self._top):
            unit, records = "record", enumerate(read_json(self.path, self.encoding), 1)
        else:
            unit, records = "line", json_lines(self.path, self.encoding, self.notices)
        return ((f"{unit} {number}", record) for number, record in records)

    def records(self, *keys: str) -> Iterator[tuple[str, Any]]:
        """The place and value of each complete item of the document's list under these keys."""
        if _LIST.match(self._top):
            raise InputError(f"{self.path} holds a list of logs: save each as a file of its own.")
        value: Any = self.first
        is_open = self._is_cut
        for key in keys:
            is_open = is_open and key == next(reversed(value), None)
            value = value.get(key) or {}
        for index in range(len(value) - is_open):
            yield f"{'.'.join(keys)}[{index}]", value[index]

    @contextmanager
    def reading(self, place: str) -> Iterator[None]:
        """A record of the wrong shape becomes an error that says where it is."""
        try:
            yield
        except InputError:
            raise
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
            raise InputError(
                f"{self.path}, {place}: not laid out as this tool's log should be ({problem}). "
                "Check --format, and whether the file was edited."
            ) from None

    def _document(self) -> dict[str, Any]:
        text = read_document(self.path, self.encoding).rstrip()
        try:
            document: dict[str, Any] = parse_json(text, str(self.path))
        except BadJsonError as error:
            if not _ends_early(error.__cause__, text):
                raise
            try:
                document = from_json(text, allow_partial=True)
            except ValueError:
                raise error from None
            self._is_cut = True
            self.notices.append(cut_off(self.path))
        return document


def _ends_early(error: BaseException | None, text: str) -> bool:
    if not isinstance(error, JSONDecodeError) or error.msg == "Extra data":
        return False
    return error.msg.startswith("Unterminated") or error.pos >= len(text) - _LONGEST_TOKEN
