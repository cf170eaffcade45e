"""CSV and its relatives: commas, semicolons, tabs or bars, with or without a title on top."""

import csv
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import polars as pl

from riskcurve.core.errors import InputError
from riskcurve.tables import limits
from riskcurve.tables.blocks import SMALL_FILE, lazy_blocks, regular_csv
from riskcurve.tables.header import SEARCHED_ROWS, column_names, find_header
from riskcurve.tables.scan import Scan, named_scan
from riskcurve.tables.table import ROW
from riskcurve.tables.text import is_utf8, not_text, read_lines

_SEPARATORS = ",;\t|"
_FENCE = "```"
_REMARKS = ("#", _FENCE)
_CHUNK = 20_000
_TOP_LINE = 100_000  # characters of each line that are searched for the header


def scan_delimited(path: Path, expect: Collection[str], encoding: str) -> Scan:
    """The table in a delimited text file."""
    top = [line[:_TOP_LINE] for line in islice(read_lines(path, encoding), 2 * SEARCHED_ROWS)]
    if top and "\0" in top[0]:
        raise InputError(not_text(path, encoding))
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE))
    tops = {
        mark: list(csv.reader(top, delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS
    }
    separator = max(_SEPARATORS, key=lambda mark: find_header(tops[mark], expect))
    found = find_header(tops[separator], expect)
    if not found.width:
        raise InputError(f"{path} is empty.")
    header, skip = tops[separator][found.index], found.index + 1
    column_names(header, expect, str(path))  # refuses too wide a table before any is parsed
    names = [str(place) for place in range(len(header))]
    is_plain = is_utf8(encoding) and all(
        line.endswith("\n") and line.count('"') % 2 == 0 for line in top[:skip]
    )
    cells = None
    if is_plain and path.stat().st_size > SMALL_FILE:
        cells = _by_polars(path, skip, separator, names)
    if cells is None:
        records = islice(_records(path, encoding, separator), skip, None)
        cells = _in_memory(_fitted(records, len(names), skip + 1, path, separator), names)
    return named_scan(
        cells.with_row_index(ROW, skip + 1),
        header,
        expect,
        name=str(path),
        separator=separator,
        guarded=True,
    )


def _by_polars(path: Path, skip: int, separator: str, names: list[str]) -> pl.LazyFrame | None:
    with path.open("rb") as file:
        start = sum(map(len, islice(file, skip)))
    offsets = regular_csv(path, start, separator, len(names))
    header = (separator.join(names) + "\n").encode()

    def parse(block: bytes, columns: list[str]) -> pl.DataFrame:
        lazy = pl.scan_csv(header + block, separator=separator, infer_schema=False)
        try:
            return lazy.select(columns).collect()
        except pl.exceptions.ComputeError:
            raise InputError(not_text(path, "utf-8")) from None  # the layout is already checked

    return None if offsets is None else lazy_blocks(path, offsets, names, parse)


def _in_memory(rows: Iterator[list[str]], names: list[str]) -> pl.LazyFrame:
    frames = [pl.DataFrame(schema=dict.fromkeys(names, pl.String))]
    while chunk := list(islice(rows, _CHUNK)):
        frames.append(pl.DataFrame(dict(zip(names, zip(*chunk, strict=True), strict=True))))
    return pl.concat(frames).lazy()


def _records(path: Path, encoding: str, separator: str) -> Iterator[list[str]]:
    """Each record. A stray quote is forgiven unless it would swallow the lines below it."""
    held: list[str] = []

    def lines() -> Iterator[str]:
        for line in read_lines(path, encoding):
            held.append(line)
            yield line

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    row = 0
    with suppress(StopIteration):
        while True:
            row += 1
            held.clear()
            try:
                yield next(reader)
            except csv.Error:
                record, *rest = csv.reader(
                    [held[0], ""], delimiter=separator, skipinitialspace=True
                )
                if len(held) > 1 or not rest:
                    raise InputError(
                        f"{path}, row {row}: a quote opens and is not closed. Write a quote inside "
                        'a quoted field as "", or remove the row if the file was cut off.'
                    ) from None
                yield record


def _fitted(
    records: Iterable[list[str]], width: int, first_row: int, path: Path, separator: str
) -> Iterator[list[str]]:
    for row, record in enumerate(records, first_row):
        if len(record) == width and record != [_FENCE]:
            yield record
        elif len(record) == 1 and record[0].startswith(_REMARKS):
            yield [""] * width
        elif any(field.strip() for field in record[width:]):
            raise InputError(
                f"{path}, row {row}: {len(record)} fields, but the header has {width}. "
                f"Put double quotes around a value that holds {separator!r}."
            )
        else:
            yield record[:width] + [""] * (width - len(record))
