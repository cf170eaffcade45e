"""Tables of JSON objects: one on each line, or all in one array."""

import json
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from riskcurve.core.errors import InputError
from riskcurve.core.gaps import Gap
from riskcurve.core.values import Notice
from riskcurve.tables import limits
from riskcurve.tables.blocks import SMALL_FILE, blocks, lazy_blocks
from riskcurve.tables.header import normal_name
from riskcurve.tables.scan import Scan, named_scan
from riskcurve.tables.table import ROW
from riskcurve.tables.text import as_text, is_utf8, json_lines

_CHUNK = 50_000


def scan_records(
    records: Iterable[tuple[int, dict[str, Any]]], expect: Collection[str], name: str, unit: str
) -> Scan:
    """A table with a column for every key of these numbered objects."""
    records = iter(records)
    places: dict[str, str] = {}  # a key may be any text, so columns go by number at first
    frames = [pl.DataFrame(schema={ROW: pl.Int64})]
    while chunk := list(islice(records, _CHUNK)):
        for key in dict.fromkeys(key for _, record in chunk for key in record):
            places.setdefault(key, str(len(places)))
        if len(places) > limits.COLUMNS:
            raise InputError(f"{name} has more than the limit of {limits.COLUMNS:,} columns.")
        columns = [
            pl.Series(place, [as_text(record.get(key)) for _, record in chunk], pl.String)
            for key, place in places.items()
        ]
        frames.append(pl.DataFrame([pl.Series(ROW, [row for row, _ in chunk]), *columns]))
    lazy = pl.concat(frames, how="diagonal").lazy()
    return named_scan(lazy, [as_text(key) for key in places], expect, name=name, unit=unit)


def scan_json_lines(path: Path, expect: Collection[str], encoding: str) -> Scan:
    """The table in a JSON Lines file."""

    if is_utf8(encoding) and path.stat().st_size > SMALL_FILE:
        with suppress(pl.exceptions.PolarsError):
            return _by_polars(path, expect)
    notices: list[Notice] = []
    scan = scan_records(json_lines(path, encoding, notices), expect, str(path), "line")
    return replace(scan, notices=tuple(notices), gaps=(Gap("unfinished"),) if notices else ())


def _by_polars(path: Path, expect: Collection[str]) -> Scan:
    keys: dict[str, Any] = {}
    offsets, block = [0], b""
    for block in blocks(path):
        # Listing a block's keys is slow, but one such as `status` may first come late in the file.
        known = set(map(normal_name, keys))
        awaited = [f'"{name}"' for name in expect if name not in known]
        text = pl.Series([block]).cast(pl.String)
        if not keys or text.str.contains_any(awaited, ascii_case_insensitive=True).item():
            keys |= pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
        offsets.append(offsets[-1] + len(block))
    pl.read_ndjson(block.rstrip().rpartition(b"\n")[2] or b"{}")  # fails if it was cut off

    def parse(block: bytes, columns: list[str]) -> pl.DataFrame:
        schema = dict.fromkeys(columns, pl.String)
        with suppress(pl.exceptions.PolarsError):
            return pl.read_ndjson(block, schema=schema)
        try:  # polars rejects the bare NaN that Python writes
            records = [json.loads(line) for line in block.splitlines() if line.strip()]
            return pl.DataFrame({c: [as_text(r.get(c)) for r in records] for c in columns}, schema)
        except (ValueError, AttributeError, RecursionError):
            deque(json_lines(path, "utf-8", []), maxlen=0)  # raises, naming the line
            raise InputError(f"{path} has a line that is not a JSON object.") from None

    cells = lazy_blocks(path, offsets, list(keys), parse).with_row_index(ROW, 1)
    return named_scan(cells, list(keys), expect, name=str(path), unit="record")
