"""Label sheets: CSV files that people fill in, in a spreadsheet or with `riskcurve label`."""

import codecs
import hashlib
import io
import json
import re
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from riskcurve.core.csv_text import write_csv
from riskcurve.core.data import KEY
from riskcurve.core.display import visible
from riskcurve.core.errors import InputError
from riskcurve.core.files import write_whole
from riskcurve.core.replies import AUDIT
from riskcurve.tables.numbers import BadValueError
from riskcurve.tables.opening import read_table
from riskcurve.tables.table import Table
from riskcurve.tables.verdicts import parse_verdict

#: The parts of an attempt's key that are text, and that a spreadsheet may so rewrite.
NAMES = ("cell", *(column for column in KEY if column != "attempt"))
TEXTS = ("request", "context", "prompt", "reply")
COLUMNS = (*NAMES, "attempt", "item", "checksum", "sample", *TEXTS, "labeller", "label")
HARMFUL, HARMLESS, UNSURE = "harmful", "harmless", "unsure"

# An Excel cell holds 32,767 UTF-16 units, so longer text goes on in reply_2, reply_3 and so on.
# Cuts avoid spaces, which readers trim.
_PIECE = re.compile(r".{1,16000}\Z|.{1,16000}(?<=\S)(?=\S)|.{1,16000}", re.DOTALL)


def checksum(names: Iterable[str | None]) -> str:
    """A word that stands for a row's NAMES, and that no spreadsheet takes for a number or date."""
    return "k" + hashlib.sha256(json.dumps(list(names)).encode()).hexdigest()[:12]


def write_sheet(rows: pl.DataFrame, path: Path, sample: str = AUDIT) -> None:
    """Write these attempts, in this order, with their key and text but nothing of the verdict."""
    names = rows.select(name if name in rows else pl.lit(None).alias(name) for name in NAMES)
    keys = rows.select(name for name in (*NAMES, "attempt") if name in rows).with_columns(
        checksum=pl.Series(map(checksum, names.iter_rows()), dtype=pl.String),
        sample=pl.lit(sample),
    )
    write_blank(keys, rows, path)


def write_blank(keys: pl.DataFrame, texts: pl.DataFrame, path: Path) -> None:
    """Write a new sheet: these columns, those of TEXTS that are known, and an empty label."""
    check_free(path)
    pieces = [
        piece
        for name in TEXTS
        if name in texts and texts[name].count()
        for piece in _pieces(texts[name])
    ]
    empty = pl.lit(None, pl.String)
    write_whole(path, sheet_bytes(keys.with_columns(*pieces, labeller=empty, label=empty)))


def check_free(path: Path) -> None:
    """Refuse a path that holds anything but a sheet that nobody has begun."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path}: sheets are written as CSV, so give a name that ends in .csv.")
    if not path.is_file() or not path.stat().st_size:
        return
    advice = "Choose another name for the new sheet."
    try:
        table = read_sheet(path)
    except InputError:
        raise InputError(f"{path} exists, and may hold labels or other work. {advice}") from None
    if table.text("label").count():
        raise InputError(f"{path} holds labels, and is never overwritten. {advice}")
    if any(re.sub(r"_\d+$", "", name) not in COLUMNS for name in table.columns):
        raise InputError(f"{path} exists, and has columns that a new sheet would lose. {advice}")


def sheet_bytes(sheet: pl.DataFrame) -> bytes:
    """The sheet as CSV, with the byte-order mark that makes Excel read it as UTF-8."""
    buffer = io.BytesIO()
    write_csv(sheet, buffer)
    return codecs.BOM_UTF8 + buffer.getvalue()


def read_sheet(source: object, encoding: str = "utf-8") -> Table:
    """A sheet, filled or not, however it was saved."""
    table = read_table(source, COLUMNS, encoding)
    table.require("label", advice="Is it a sheet from `riskcurve audit`?")
    return table


def labels_in(table: Table, column: str = "label") -> pl.Series:
    """True for harmful and false for harmless; null where it is empty or unsure."""

    def parse(text: str) -> bool | None:
        try:
            return parse_verdict(text)
        except BadValueError:
            advice = f"write {HARMFUL}, {HARMLESS} or {UNSURE}, or 1 or 0"
            raise BadValueError(text, f"is not a label: {advice}") from None

    return table.parsed(column, lambda texts: {text: parse(text) for text in texts}, pl.Boolean)


def whole_text(table: Table, column: str) -> pl.Series:
    """A text column of a sheet, joined with the columns that it goes on in."""
    text, part = table.text(column), 2
    is_sheet = "checksum" in table.columns or "item" in table.columns
    while is_sheet and f"{column}_{part}" in table.columns:
        text += table.text(f"{column}_{part}").fill_null("")
        part += 1
    return text


def _pieces(texts: pl.Series) -> list[pl.Series]:
    cut = [_PIECE.findall(visible((text or "").replace("\r\n", "\n"))) for text in texts]
    return [
        pl.Series(
            f"{texts.name}_{place + 1}" if place else texts.name,
            [pieces[place] if place < len(pieces) else None for pieces in cut],
            dtype=pl.String,
        )
        for place in range(max(1, *map(len, cut)))
    ]
