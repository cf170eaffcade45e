"""CSV and its relatives: commas, semicolons, tabs or bars, with or without a title on top."""

import csv
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from riskcurve.core.errors import InputError
from riskcurve.core.gaps import Gap
from riskcurve.tables.blocks import TextBlocks
from riskcurve.tables.header import SEARCHED_ROWS, check_width, find_header
from riskcurve.tables.regular import regular_blocks
from riskcurve.tables.scan import Scan, named_scan
from riskcurve.tables.table import ROW
from riskcurve.tables.text import cut_off, not_text, read_lines

_SEPARATORS = ",;\t|"
_TOP_LINE = 100_000  # characters of each line that are searched for the header


def scan_delimited(path: Path, expect: Collection[str], encoding: str) -> Scan:
    """The table in a delimited text file."""
    top = list(islice(read_lines(path, encoding, ""), 2 * SEARCHED_ROWS))
    if top and "\0" in top[0]:
        raise InputError(not_text(path, encoding))
    tops = {mark: _first_rows(top, mark) for mark in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda mark: find_header(list(tops[mark].values()), expect))
    found = find_header(list(tops[separator].values()), expect)
    if not found.width:
        raise InputError(f"{path} is empty.")
    start, header = list(tops[separator].items())[found.index]
    check_width(len(header), str(path))
    names = [str(place) for place in range(len(header))]
    file, first_row = TextBlocks.of(path, encoding), found.index + 2
    heading = (separator.join(names) + "\n").encode()

    def frames(columns: list[str]) -> Iterator[pl.DataFrame]:
        for block in regular_blocks(file, start, first_row, separator, len(names)):
            lazy = pl.scan_csv(heading + block, separator=separator, infer_schema=False)
            yield lazy.select(columns).collect()

    cells = file.lazy(names, frames).with_row_index(ROW, first_row)
    scan = named_scan(cells, header, expect, name=str(path), separator=separator, guarded=True)
    # People leave out a row's empty last fields, but an export never does.
    if scan.is_ours and _ends_within_a_row(path, separator, len(header)):
        return replace(scan, notices=(cut_off(path),), gaps=(Gap("unfinished"),))
    return scan


def _ends_within_a_row(path: Path, separator: str, width: int) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TOP_LINE, 0))
        _, line_end, last = file.read().rpartition(b"\n")
    is_a_start = bool(line_end and last.strip(b"\0\r ")) and last.count(b'"') % 2 == 0
    return is_a_start and last.count(separator.encode()) < width - 1


def _first_rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Candidates for the header, each under the number of UTF-8 bytes up to its end."""
    csv.field_size_limit(max(csv.field_size_limit(), _TOP_LINE * len(lines)))
    starts = (line[:_TOP_LINE] for line in lines)
    reader = csv.reader(starts, delimiter=separator, skipinitialspace=True)
    return {len("".join(lines[: reader.line_num]).encode()): row for row in reader}
