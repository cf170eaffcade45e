"""Excel workbooks."""

import re
import zipfile
from collections.abc import Collection
from pathlib import Path

import fastexcel
import polars as pl

from riskcurve.core.errors import InputError
from riskcurve.tables import limits
from riskcurve.tables.archive import ZIP_ERRORS, check_sizes
from riskcurve.tables.header import SEARCHED_ROWS, find_header
from riskcurve.tables.scan import Scan, named_scan
from riskcurve.tables.table import ROW

_CELL = re.compile(rb"""c\s[^<>]*?\br=["']([A-Za-z]{1,7})(\d{1,10})""")


def scan_workbook(path: Path, expect: Collection[str]) -> Scan:
    """The table on the one sheet whose header has the expected names."""
    try:
        _check_extent(path)
        book = fastexcel.read_excel(path)
        loaded = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in book.sheet_names
        )
        sheets = {sheet.name: sheet.to_polars() for sheet in loaded if sheet.visible == "visible"}
    except InputError:
        raise
    except (fastexcel.FastExcelError, *ZIP_ERRORS):
        raise InputError(
            f"{path} is not a readable xlsx workbook. If it is another kind of zip archive, "
            "unpack it; if it was cut off, save it again."
        ) from None
    headers = {
        name: find_header(sheet.head(SEARCHED_ROWS).rows(), expect)
        for name, sheet in sheets.items()
    }
    if not any(header.width for header in headers.values()):
        raise InputError(f"{path} is empty.")
    name = max(headers, key=headers.__getitem__)
    found = headers[name]
    rivals = [other for other, header in headers.items() if header.known == found.known > 1]
    if len(rivals) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {', '.join(rivals)}. "
            "Put them on one sheet, or save each as a file of its own."
        )
    cells: pl.LazyFrame = sheets[name].lazy().with_row_index(ROW, 1).slice(found.index + 1)
    return named_scan(cells, sheets[name].row(found.index), expect, name=str(path), guarded=True)


def _check_extent(path: Path) -> None:
    """A sheet is loaded as a full rectangle, so one far-off cell could take all memory."""
    with zipfile.ZipFile(path) as archive:
        check_sizes(archive.infolist(), path)
        for member in archive.infolist():
            if "worksheets/" not in member.filename:
                continue
            rows = columns = 0
            for cell in _CELL.finditer(archive.read(member)):
                rows, columns = max(rows, int(cell[2])), max(columns, _column_number(cell[1]))
            if rows * columns > limits.SHEET_CELLS:
                raise InputError(
                    f"{path} has a sheet of {rows:,} rows by {columns:,} columns, past the limit "
                    f"of {limits.SHEET_CELLS:,} cells. Save the table as CSV."
                )


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters.upper():
        number = 26 * number + letter - ord("A") + 1
    return number
