"""A CSV sheet as rows of text, to change where it lies with its delimiter and other columns."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from riskcurve.core.errors import InputError
from riskcurve.core.files import write_whole
from riskcurve.sheets.sheet import labels_in, read_sheet
from riskcurve.tables.text import BOM

_WAIT_SECONDS = 10


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep riskcurve's other writers off the sheet. The system frees the lock of one that dies."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}.")
    try:
        with FileLock(target.with_name(f".{target.name}.lock"), timeout=_WAIT_SECONDS):
            yield
    except Timeout:
        raise InputError(f"{path} is being written by another program. Try again.") from None


def check_labeller(name: str | None) -> None:
    """Refuse a name that a spreadsheet might run as a formula."""
    if name and not re.match(r"\w", name):
        raise InputError(f"labeller {name!r}: begin the name with a letter or a digit.")


class Records:
    """Rows are known by their index in `table`, and columns by their normal names."""

    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        self.path, self._encoding = path, encoding
        self.table = table = read_sheet(path, encoding)
        if table.separator is None:
            raise InputError(f"{path} is not CSV. Save it as CSV to label it here.")
        labels_in(table)
        self._separator, self._saved = table.separator, path.read_bytes()
        text = self._saved.decode(encoding)
        self._start = BOM if text.startswith(BOM) else ""
        lines = io.StringIO(text.removeprefix(BOM), newline="")
        self._records = list(csv.reader(lines, delimiter=self._separator, skipinitialspace=True))
        self._rows = [self._records[row - 1] for row in table.rows]
        label = table.headers["label"]
        self._header = next(row for row in self._records if label in map(str.strip, row))
        written = [name.strip() for name in self._header]
        self._places = {n: written.index(h) for n, h in table.headers.items() if h in written}

    def append(self) -> int:
        """Add an empty row, and give its index."""
        self._rows.append([])
        self._records.append(self._rows[-1])
        return len(self._rows) - 1

    def update(self, index: int, values: Mapping[str, str]) -> None:
        """Set some of a row's cells, in memory. A column is added when a value needs it."""
        row = self._rows[index]
        for name, value in values.items():
            if name not in self._places and value:
                self._places[name] = max(map(len, self._records))
                self._header += [""] * (self._places[name] - len(self._header)) + [name]
            if name in self._places:
                row += [""] * (len(self._header) - len(row))
                row[self._places[name]] = value

    def save(self) -> None:
        """Write the sheet, unless that would undo another program's changes. Hold `locked`."""
        if self.path.read_bytes() != self._saved:
            raise InputError(
                f"{self.path} was changed by another program, so the latest answer is not saved. "
                "Close it there, and run the same command again."
            )
        text = io.StringIO(newline="")
        csv.writer(text, delimiter=self._separator).writerows(self._records)
        content = (self._start + text.getvalue()).encode(self._encoding, errors="replace")
        write_whole(self.path, content)
        self._saved = content
