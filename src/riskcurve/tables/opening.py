"""Opening a table, whichever way it was saved."""

import re
from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from riskcurve.core.errors import InputError, option
from riskcurve.tables.archive import ZIP
from riskcurve.tables.delimited import scan_delimited
from riskcurve.tables.frames import is_frame, scan_frame
from riskcurve.tables.records import scan_json_lines, scan_records
from riskcurve.tables.scan import Scan
from riskcurve.tables.table import InputTable
from riskcurve.tables.text import SQLITE, decode_start, first_bytes, is_json_lines, read_json

_UNREAD = {
    b"\x1f\x8b": "is compressed with gzip: unpack it first",
    b"\xd0\xcf\x11\xe0": "is an old or encrypted Excel workbook: save it as xlsx or CSV",
    SQLITE: "is a database, not a table: export it as CSV",
}
_TOP = 65_536  # bytes that are looked at to tell JSON from delimited text
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_REMARK = re.compile(r"\s*(```|//|#).*\n")


def read_table(source: Any, expect: Collection[str] = (), encoding: str = "utf-8") -> InputTable:
    """The table in a file or frame. `expect` holds column names by which to know its header."""
    return scan_table(source, expect, encoding).load()


def scan_table(source: Any, expect: Collection[str], encoding: str) -> Scan:
    """The same table, not yet loaded. The file's content decides how it is read, not its name."""
    if is_frame(source):
        return scan_frame(source, expect)
    if not isinstance(source, str | PathLike):
        raise InputError(f"Expected a path or a data frame, not {type(source).__name__}.")
    path = Path(source).expanduser()
    start = first_bytes(path, _TOP)
    for magic, problem in _UNREAD.items():
        if start.startswith(magic):
            raise InputError(f"{path} {problem}.")
    if start.startswith(b"PAR1"):
        return _scan_parquet(path, expect)
    if start.startswith(ZIP):
        from riskcurve.tables.workbook import scan_workbook

        return scan_workbook(path, expect)
    top = decode_start(start, path, encoding)
    if (remark := _REMARK.match(top)) and _JSON.match(top, remark.end()):
        raise InputError(f"{path} is JSON with a comment or a code fence on top: remove that.")
    if not _JSON.match(top):
        return scan_delimited(path, expect, encoding)
    if is_json_lines(path, top):
        return scan_json_lines(path, expect, encoding)
    return _scan_json(path, expect, encoding)


def _scan_parquet(path: Path, expect: Collection[str]) -> Scan:
    try:
        return scan_frame(pl.scan_parquet(path.resolve(), glob=False), expect, str(path))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise InputError(
            f"{path} is not a readable Parquet file: it is damaged, or was cut off."
        ) from None


def _scan_json(path: Path, expect: Collection[str], encoding: str) -> Scan:
    """An array of objects, or HarmBench's `{behaviour: [object, ...]}`."""
    document = read_json(path, encoding)
    if isinstance(document, dict) and all(isinstance(v, list) for v in document.values()):
        document = [
            {**record, "behavior": behavior} if isinstance(record, dict) else record
            for behavior, records in document.items()
            for record in records
        ]
    if not isinstance(document, list) or not all(isinstance(item, dict) for item in document):
        raise InputError(
            f"{path} is JSON, but neither a list of rows nor a log that riskcurve knows. "
            f"If it is a log, name its tool with {option('format')}."
        )
    return scan_records(document, expect, str(path))
