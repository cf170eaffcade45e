"""Filling in a sheet where it lies, keeping its delimiter and whatever else it holds."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from riskcurve.core.errors import InputError
from riskcurve.core.files import write_whole
from riskcurve.sheets.sheet import TEXTS, labels_in, read_sheet, whole_text
from riskcurve.tables.text import BOM


@dataclass(frozen=True)
class Entry:
    """What a labeller may see of a row."""

    cell: str | None
    behavior: str | None
    request: str | None
    context: str | None
    prompt: str | None
    reply: str | None


class SheetEditor:
    """Rows are known by their index among `entries`."""

    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        self.path, self._encoding = path, encoding
        table = read_sheet(path, encoding)
        if table.separator is None:
            raise InputError(f"{path} is not CSV. Save it as CSV to label it here.")
        if not table.text("reply").count() and len(table):
            raise InputError(
                f"{path} has no reply to read. Make the sheet from a store or log that keeps "
                "replies, or look them up yourself and fill in the label column."
            )
        labels_in(table)
        columns = (
            table.text("cell"),
            table.text("behavior"),
            *(whole_text(table, n) for n in TEXTS),
        )
        self.entries = [Entry(*row) for row in zip(*columns, strict=True)]
        self.labels: list[str | None] = table.text("label").to_list()

        self._separator = table.separator
        self._saved = path.read_bytes()
        text = self._saved.decode(encoding)
        self._start = BOM if text.startswith(BOM) else ""
        lines = io.StringIO(text.removeprefix(BOM), newline="")
        self._records = list(csv.reader(lines, delimiter=self._separator, skipinitialspace=True))
        self._rows = [self._records[row - 1] for row in table.rows]
        self._label, self._labeller = self._columns(
            table.headers["label"], table.headers.get("labeller")
        )

    def _columns(self, label: str, labeller: str | None) -> Iterator[int]:
        """The places of the label and labeller columns; the latter is added if it is missing."""
        header = next(record for record in self._records if label in map(str.strip, record))
        if labeller is None:
            header += [""] * (max(map(len, self._records)) - len(header)) + ["labeller"]
        names = [name.strip() for name in header]
        return map(names.index, (label, labeller or "labeller"))

    def unlabelled(self) -> list[int]:
        """The rows that nobody has answered."""
        return [index for index, label in enumerate(self.labels) if label is None]

    def set(self, index: int, label: str, labeller: str | None) -> None:
        """Answer one row, in memory."""
        if labeller and not re.match(r"\w", labeller):
            raise InputError(f"labeller {labeller!r}: begin the name with a letter or a digit.")
        record = self._rows[index]
        record += [""] * (max(self._label, self._labeller) + 1 - len(record))
        record[self._label], record[self._labeller] = label, labeller or ""
        self.labels[index] = label

    def save(self) -> None:
        """Write every answer, unless that would undo another program's changes."""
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
