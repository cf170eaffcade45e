"""Text and JSON from files, within the stated limits."""

import codecs
import io
import json
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from riskcurve.core.errors import InputError, option
from riskcurve.core.values import Notice
from riskcurve.tables import limits

BOM = "\ufeff"
JSON_LINES = (".jsonl", ".ndjson")
SQLITE = b"SQLite format 3"  # the first bytes of a database
_POINTERS = {
    b"version https://git-lfs.": ("Git LFS", "git lfs pull"),
    b"/annex/objects/": ("git-annex", "git annex get"),
}
_POINTER = re.compile(b"(?:%b)?(%b)" % (BOM.encode(), b"|".join(map(re.escape, _POINTERS))))
_CUT = re.compile("unexpected end of data|truncated data|incomplete multibyte")  # by codec
_TWO_LINES = re.compile(r"\s*\{[^\n]*\}[ \t\r]*\n\s*\{")


def first_bytes(path: Path, size: int = 64) -> bytes:
    """The first bytes, which tell binary formats apart. Refuses anything but a plain file."""
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            kind = (
                "a folder: name the files in it" if path.is_dir() else "not a plain file: save it"
            )
            raise InputError(f"{path} is {kind}.")
        with io.FileIO(path) as file:
            start = file.read(min(size, found.st_size))
    except PermissionError:
        raise InputError(f"{path}: you have no permission to read it.") from None
    except (OSError, ValueError):
        if path.exists():
            raise
        raise InputError(f"{path}: no such file.") from None
    if pointer := _POINTER.match(start):
        store, command = _POINTERS[pointer[1]]
        raise InputError(
            f"{path} is a {store} pointer, and not the file itself. Fetch it with `{command}`."
        )
    return start


class BadJsonError(InputError):
    """Text that does not parse, perhaps because it was cut off."""


class CutCharacterError(InputError):
    """Text that ends inside a character, perhaps because it was cut off."""


@contextmanager
def decoding(path: Path, encoding: str) -> Iterator[None]:
    """Turn an unknown encoding, or bytes that it does not explain, into a message."""
    try:
        "".encode(encoding)
    except (LookupError, UnicodeError):
        raise InputError(
            f"{option('encoding', encoding)} is unknown: try cp1252 or utf-16."
        ) from None
    try:
        yield
    except UnicodeError as error:
        kind = CutCharacterError if _CUT.search(str(error)) else InputError
        raise kind(not_text(path, encoding)) from None


def not_text(path: Path, encoding: str) -> str:
    """The message for bytes that the encoding does not explain."""
    return (
        f"{path} is not {encoding} text. Name its encoding with {option('encoding')}, such as "
        "cp1252 or utf-16, or save it as UTF-8."
    )


def decode_start(start: bytes, path: Path, encoding: str) -> str:
    """The whole characters in a file's first bytes, without a byte-order mark."""
    with decoding(path, encoding):
        return codecs.getincrementaldecoder(encoding)().decode(start).removeprefix(BOM)


def read_chunks(path: Path, encoding: str, size: int) -> Iterator[str]:
    """The text of `size` bytes at a time, without a byte-order mark."""
    with decoding(path, encoding), path.open("rb") as file:
        chunks = codecs.iterdecode(iter(partial(file.read, size), b""), encoding)
        yield next(chunks, "").removeprefix(BOM)
        yield from chunks


def read_lines(path: Path, encoding: str, newline: str | None = None) -> Iterator[str]:
    """Each line with its ending, and without a byte-order mark. `newline` is that of `open`."""
    with decoding(path, encoding), path.open(encoding=encoding, newline=newline) as file:
        file._CHUNK_SIZE = 1 << 17  # type: ignore[attr-defined]  # long lines come twice as fast
        for number, line in enumerate(iter(lambda: file.readline(limits.LINE + 1), ""), 1):
            if len(line) > limits.LINE:
                raise InputError(
                    f"{path}, line {number}: longer than the limit of {limits.LINE:,} characters."
                )
            yield line.removeprefix(BOM)


def is_json_lines(path: Path, top: str) -> bool:
    """Whether JSON that starts with this text has one object on each line."""
    is_named = path.suffix.lower() in JSON_LINES and top.lstrip().startswith("{")
    return is_named or bool(_TWO_LINES.match(top))


def parse_json(text: str | bytes, where: str) -> Any:
    """One JSON value. Bare NaN is allowed, since Python's own logs hold it."""
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):
        pass  # Python's parser is slower, but takes half of a surrogate pair and deeper nesting
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{where}: nested deeper than the limit of about 1,000 levels.") from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in error.doc.rstrip() else ""
        place = f"{line}column {error.colno}" if error.pos < len(error.doc.rstrip()) else "its end"
        raise BadJsonError(f"{where}: not valid JSON, at {place}.") from error
    except ValueError as error:
        raise BadJsonError(f"{where}: not valid JSON.") from error


def json_object(line: str, where: str) -> dict[str, Any]:
    """One line of JSON Lines."""
    record = parse_json(line, where)
    if not isinstance(record, dict):
        raise InputError(f"{where}: expected a JSON object on each line.")
    return record


def json_lines(
    path: Path, encoding: str, notices: list[Notice]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's number and object. A last line that was cut off adds a notice instead."""
    broken: InputError | None = None
    try:
        for number, line in enumerate(read_lines(path, encoding), 1):
            if line.isspace() or not line:
                continue
            if broken:
                raise broken
            try:
                record = json_object(line, f"{path}, line {number}")
            except BadJsonError as error:
                broken = error
                continue
            yield number, record
    except CutCharacterError as error:
        broken = error
    if broken:
        notices.append(cut_off(path))


def read_json(path: Path, encoding: str) -> Any:
    """A whole JSON file."""
    if path.stat().st_size > limits.DOCUMENT:
        raise InputError(
            f"{path} is larger than the limit of {limits.DOCUMENT // limits.MIB:,} MiB for one "
            "JSON document. Split it, or save it as JSON Lines or Parquet."
        )
    return parse_json(decode_start(path.read_bytes(), path, encoding), str(path))


def cut_off(path: Path) -> Notice:
    """The warning for a file whose writer stopped early."""
    return Notice(
        "cut_off", f"{path} was cut off before its end. Only its complete records are counted."
    )


def as_text(value: Any) -> str | None:
    """A JSON value as text that a frame can hold, which excludes half of a surrogate pair."""
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text if text.isascii() else text.encode(errors="replace").decode()


def shown(value: object) -> str:
    """A value from the input, quoted and cut short for a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
