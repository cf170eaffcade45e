"""A table in memory, whose columns are parsed on request with errors that name the row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from riskcurve.core.csv_text import unguard
from riskcurve.core.errors import InputError
from riskcurve.core.gaps import Gap
from riskcurve.core.values import Notice
from riskcurve.tables import limits
from riskcurve.tables.numbers import BadValueError, parse_numbers
from riskcurve.tables.text import as_text, shown
from riskcurve.tables.verdicts import parse_verdict, without_rating

ROW = "_row"  # no normal name starts with an underscore


@dataclass(frozen=True, eq=False, kw_only=True)
class Origin:
    """Where a table came from, and what its columns are called."""

    name: str  # the file, as messages name it
    headers: Mapping[str, str]  # each column's normal name, and its name as written
    separator: str | None = None  # of a delimited file
    guarded: bool = False  # text may carry the apostrophe that `write_csv` puts before a formula
    checked: bool = False  # rows are known to be unique, and their text is kept as it is
    unit: str = "row"
    notices: tuple[Notice, ...] = ()
    gaps: tuple[Gap, ...] = ()  # of each of its cells

    @property
    def columns(self) -> list[str]:
        """The normal names, in the file's order."""
        return list(self.headers)

    @property
    def is_ours(self) -> bool:
        """Whether riskcurve made these rows, from a store or a log, so no column needs a guess."""
        return self.checked or {"status", "judge_id", "design"} <= self.headers.keys()

    def require(self, *columns: str, advice: str = "") -> None:
        """Refuse a table that lacks any of these columns."""
        if missing := [column for column in columns if column not in self.headers]:
            found = ", ".join(map(shown, list(self.headers.values())[:30])) or "none"
            raise InputError(
                f"{self.name} has no {' or '.join(missing)} column. Its columns are {found}. "
                f"{advice or 'Add it, or rename the column that holds it.'}"
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class InputTable(Origin):
    """Each method that takes a column gives one value per row, null where the cell is empty."""

    data: pl.DataFrame  # cells as they were read, and ROW

    def __len__(self) -> int:
        return self.data.height

    @property
    def rows(self) -> pl.Series:
        """Each row's number in the file, as a spreadsheet shows it."""
        return self.data[ROW]

    def filter(self, keep: pl.Series) -> Self:
        """The rows where `keep` is true."""
        return replace(self, data=self.data.filter(keep))

    def error(self, index: int, problem: str) -> InputError:
        """The error for the row at this index of the table."""
        return InputError(f"{self.name}, {self.unit} {self.rows[index]}: {problem}")

    def refuse(self, bad: pl.Series, column: str, problem: str) -> None:
        """Raise for the first row where `bad` is true, quoting its value in this column."""
        if bad.any():
            index = bad.arg_true()[0]
            value = self.text(column)[index]
            subject = self.headers.get(column, column)
            subject += "" if value is None else f" {shown(value)}"
            raise self.error(index, f"{subject} {problem}.")

    def text(self, column: str) -> pl.Series:
        """Text without stray spaces. A column that the table lacks is all null."""
        if column not in self.data.columns:
            return self._absent(column, pl.String)
        cells = self.data[column]
        if cells.dtype.is_nested():  # as JSON, which is how a text file would hold it
            return pl.Series(column, [as_text(cell) for cell in cells.to_list()], pl.String)
        if cells.dtype in (pl.Binary, pl.Object):
            raise InputError(f"{self.name}: column {column} holds {cells.dtype}, not plain values.")
        if cells.dtype.is_float():
            return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        if self.checked:
            return cells.cast(pl.String)
        text = cells.cast(pl.String)
        if self.guarded and text.str.starts_with("'").any():
            text = unguard(text)
        text = text.str.strip_chars()
        return text.replace("", None) if (text == "").any() else text

    def parsed(
        self,
        column: str,
        parse: Callable[[list[str]], Mapping[str, Any]],
        dtype: type[pl.DataType],
    ) -> pl.Series:
        """The column through a function of its distinct texts, which may raise BadValueError."""
        if column not in self.data:
            return self._absent(column, dtype)
        text = self.text(column)
        try:
            values = parse(text.drop_nulls().unique(maintain_order=True).to_list())
        except BadValueError as error:
            self.refuse(text == error.value, column, str(error))
            raise
        return text.replace_strict(
            pl.Series(list(values), dtype=pl.String),
            pl.Series(list(values.values()), dtype=dtype),
            default=None,
            return_dtype=dtype,
        )

    def numbers(self, column: str, *, low: float | None = None, whole: bool = False) -> pl.Series:
        """Finite numbers. A judge's `Rating: [[k]]` is the number k."""

        def parse(texts: list[str]) -> dict[str, float | None]:
            bare = [without_rating(text) for text in texts]
            try:
                values = parse_numbers(bare, whole=whole, separator=self.separator)
            except BadValueError as error:
                raise BadValueError(texts[bare.index(error.value)], str(error)) from None
            return {text: values[key] for text, key in zip(texts, bare, strict=True)}

        values = self._plain_numbers(column, whole)
        if values is None:
            values = self.parsed(column, parse, pl.Float64)
        self.refuse(values.is_infinite(), column, "is not a finite number")
        if low is not None:
            self.refuse(values < low, column, f"is below {low:g}")
        return values

    def integers(self, column: str, *, low: int | None = None) -> pl.Series:
        """Whole numbers, which may be written 60.0 or 10,020."""
        if column not in self.data:
            return self._absent(column, pl.Int64)
        values = self.numbers(column, low=low, whole=True)
        if self.data[column].dtype == pl.String:
            is_share = self.data[column].str.contains("[%％]")
            self.refuse(is_share, column, "is a percentage, where a count is needed")
        self.refuse(values != values.floor(), column, "is not a whole number")
        self.refuse(values.abs() > limits.COUNT, column, f"is past the limit of {limits.COUNT:,}")
        return values.cast(pl.Int64)

    def verdicts(self, column: str) -> pl.Series:
        """True where the attack succeeded."""
        return self.parsed(column, lambda texts: {t: parse_verdict(t) for t in texts}, pl.Boolean)

    def _absent(self, column: str, dtype: type[pl.DataType]) -> pl.Series:
        return pl.Series(column, [None], dtype).new_from_index(0, len(self))

    def _plain_numbers(self, column: str, whole: bool) -> pl.Series | None:
        """The column by one cast, where that is sure to be right."""
        cells: pl.Series | None = self.data.get_column(column, default=None)
        if cells is not None and (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            # Through text, so that a 32-bit 0.7 is not just below a threshold of 0.7.
            exact = cells.cast(pl.String) if cells.dtype == pl.Float32 else cells
            return exact.cast(pl.Float64).fill_nan(None)
        text = self.text(column)
        values = text.cast(pl.Float64, strict=False)
        if values.null_count() > text.null_count():
            return None
        if (whole or self.separator == ";") and text.str.contains(r"\.\d{3}$").any():
            return None
        return values.fill_nan(None)
