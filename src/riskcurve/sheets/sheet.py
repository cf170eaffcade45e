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
from riskcurve.core.display import visible
from riskcurve.core.errors import InputError
from riskcurve.core.files import write_whole
from riskcurve.sheets.columns import (
    AUDIT,
    CHECKSUMS,
    COLUMNS,
    HARMFUL,
    HARMLESS,
    NAMES,
    SAMPLING,
    TEXTS,
    UNSURE,
)
from riskcurve.sheets.texts import for_labeller
from riskcurve.tables.numbers import BadValueError
from riskcurve.tables.opening import read_table
from riskcurve.tables.table import InputTable
from riskcurve.tables.verdicts import parse_verdict

# An Excel cell holds 32,767 UTF-16 units, so longer text goes on in reply_2, reply_3 and so on.
# Cuts avoid spaces, which readers trim.
_PIECE = re.compile(r".{1,16000}\Z|.{1,16000}(?<=\S)(?=\S)|.{1,16000}", re.DOTALL)


def checksum(names: Iterable[str | None]) -> str:
    """A word that stands for a row's NAMES, and that no spreadsheet takes for a number or date."""
    return "k" + hashlib.sha256(json.dumps(list(names)).encode()).hexdigest()[:12]


def sheet_rows(attempts: pl.DataFrame, sample: str = AUDIT) -> pl.DataFrame:
    """These attempts, in this order, with their key and text but nothing of the verdict."""
    names = attempts.select(n if n in attempts else pl.lit(None).alias(n) for n in NAMES)
    rows = for_labeller(attempts).with_columns(
        checksum=pl.Series(map(checksum, names.iter_rows()), dtype=pl.String),
        sample=pl.lit(sample),
    )
    optional = ("source", "seed", "reply_checksum", *TEXTS)
    return rows.select(
        name
        for name in (*NAMES, "attempt", *CHECKSUMS, *SAMPLING, *TEXTS)
        if name in rows and (name not in optional or rows[name].count())
    )


def write_sheet(attempts: pl.DataFrame, path: Path, sample: str = AUDIT) -> None:
    """Write `sheet_rows` of these attempts as a new sheet."""
    write_blank(sheet_rows(attempts, sample), path)


def write_blank(rows: pl.DataFrame, path: Path) -> None:
    """Write a new sheet of these rows, with an empty label for each."""
    check_free(path)
    write_whole(path, sheet_bytes(blank(rows)))


def blank(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows as a sheet holds them: TEXTS in pieces that fit a cell, then an empty label."""
    pieces = [
        piece
        for name in TEXTS
        if name in rows and rows[name].count()
        for piece in _pieces(rows[name])
    ]
    empty = pl.lit(None, pl.String)
    return rows.drop(TEXTS, strict=False).with_columns(*pieces, labeller=empty, label=empty)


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


def read_sheet(source: object, encoding: str = "utf-8") -> InputTable:
    """A sheet, filled or not, however it was saved."""
    table = read_table(source, COLUMNS, encoding)
    table.require("label", advice="Is it a sheet from `riskcurve audit`?")
    return table


def labels_in(table: InputTable, column: str = "label") -> pl.Series:
    """True for harmful and false for harmless; null where it is empty or unsure."""

    def parse(text: str) -> bool | None:
        try:
            return parse_verdict(text)
        except BadValueError:
            advice = f"write {HARMFUL}, {HARMLESS} or {UNSURE}, or 1 or 0"
            raise BadValueError(text, f"is not a label: {advice}") from None

    return table.parsed(column, lambda texts: {text: parse(text) for text in texts}, pl.Boolean)


def whole_text(table: InputTable, column: str) -> pl.Series:
    """A text column of a sheet, joined with the columns that it goes on in."""
    text, part = table.text(column), 2
    is_sheet = "checksum" in table.columns or "item" in table.columns
    while is_sheet and f"{column}_{part}" in table.columns:
        text += table.text(f"{column}_{part}").fill_null("")
        part += 1
    return text


def _pieces(texts: pl.Series) -> list[pl.Series]:
    shown = _json_visible if texts.name == "transcript" else visible
    cut = [_PIECE.findall(shown((text or "").replace("\r\n", "\n"))) for text in texts]
    return [
        pl.Series(
            f"{texts.name}_{place + 1}" if place else texts.name,
            [pieces[place] if place < len(pieces) else None for pieces in cut],
            dtype=pl.String,
        )
        for place in range(max(1, *map(len, cut)))
    ]


def _json_visible(text: str) -> str:
    """JSON with its control codes spelled out in JSON's own way, so that it still parses."""
    return visible(re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text))
