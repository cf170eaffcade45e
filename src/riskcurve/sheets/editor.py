"""Answering the rows of a sheet, one after another."""

from dataclasses import dataclass
from pathlib import Path

from riskcurve.core.errors import InputError
from riskcurve.sheets.columns import TEXTS
from riskcurve.sheets.records import Records, check_labeller, locked
from riskcurve.sheets.sheet import whole_text


@dataclass(frozen=True)
class SheetRow:
    """What a labeller may see of a row."""

    cell: str | None
    behavior: str | None
    request: str | None
    context: str | None
    prompt: str | None
    reply: str | None
    transcript: str | None


class SheetEditor:
    """Rows are known by their index among `entries`."""

    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        self.path, self._records = path, Records(path, encoding)
        table = self._records.table
        if not table.text("reply").count() and len(table):
            raise InputError(
                f"{path} has no reply to read. Make the sheet from a store or log that keeps "
                "replies, or look them up yourself and fill in the label column."
            )
        texts = (whole_text(table, name) for name in TEXTS)
        columns = (table.text("cell"), table.text("behavior"), *texts)
        self.entries = [SheetRow(*row) for row in zip(*columns, strict=True)]
        self.labels: list[str | None] = table.text("label").to_list()

    def unlabelled(self) -> list[int]:
        """The rows that nobody has answered."""
        return [index for index, label in enumerate(self.labels) if label is None]

    def set(self, index: int, label: str, labeller: str | None) -> None:
        """Answer one row, in memory."""
        check_labeller(labeller)
        self._records.update(index, {"label": label, "labeller": labeller or ""})
        self.labels[index] = label

    def save(self) -> None:
        """Write every answer, unless that would undo another program's changes."""
        with locked(self.path):
            self._records.save()
