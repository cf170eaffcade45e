"""A table that stays on disk until some of its columns are needed."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import polars as pl

from riskcurve.core.errors import InputError
from riskcurve.tables.header import Record, column_names, column_option, normal_name
from riskcurve.tables.table import ROW, InputTable, Origin

_BATCH = 500_000

Query = Callable[[pl.LazyFrame], pl.LazyFrame]


@dataclass(frozen=True, eq=False, kw_only=True)
class Scan(Origin):
    """Cells as they were read, and ROW. Empty rows are still there."""

    lazy: pl.LazyFrame

    def run(self, query: Query) -> pl.DataFrame:
        """The result of one streaming pass over the cells."""
        with self._readable():
            return query(self.lazy).collect(engine="streaming")

    def each_batch(
        self, columns: Sequence[str], work: Callable[[InputTable], pl.DataFrame]
    ) -> pl.DataFrame:
        """The results of `work` on some columns, a part of the rows at a time."""
        with self._readable():
            batches = self.lazy.select(ROW, *columns).collect_batches(chunk_size=_BATCH)
            return pl.concat(work(self.filled(self.table(batch))) for batch in batches)

    def table(self, data: pl.DataFrame) -> InputTable:
        """Some of these cells, ready to be parsed."""
        return InputTable(data=data, **{f.name: getattr(self, f.name) for f in fields(Origin)})

    def filled(self, table: InputTable) -> InputTable:
        """The table without empty rows, or the repeated headers of concatenated files."""
        empty = pl.repeat(True, len(table), eager=True)
        header = pl.repeat(len(self.headers) > 1, len(table), eager=True)
        for column in self.headers.keys() & set(table.data.columns):
            if empty.any() or header.any():
                if table.data[column].dtype.is_nested():
                    continue
                text = table.text(column)
                empty &= text.is_null()
                header &= text.eq_missing(self.headers[column])
        return table.filter(~(empty | header))

    def load(self) -> InputTable:
        """The whole table."""
        return self.filled(self.table(self.run(lambda lazy: lazy)))

    def renamed(self, ours_to_theirs: Iterable[tuple[str, str]]) -> Self:
        """With the user's columns under our names as well."""
        pairs = {normal_name(ours): normal_name(theirs) for ours, theirs in ours_to_theirs}
        self.require(*pairs.values(), advice=f"Check the names in {column_option('...', '...')}.")
        headers = {name: text for name, text in self.headers.items() if name not in pairs.values()}
        return replace(
            self,
            headers=headers | {ours: self.headers[theirs] for ours, theirs in pairs.items()},
            lazy=self.lazy.with_columns(
                pl.col(theirs).alias(ours) for ours, theirs in pairs.items()
            ),
        )

    @contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InputError(
                f"{self.name} cannot be read: it is damaged, or changed while it was being read."
            ) from error


def named_scan(
    lazy: pl.LazyFrame, header: Record, expect: Collection[str], *, name: str, **origin: Any
) -> Scan:
    """A scan of a frame whose columns are ROW and then one for each cell of `header`."""
    names = column_names(header, expect, name)
    headers = {ours: (text or "").strip() for ours, text in zip(names, header, strict=True) if ours}
    columns = (pl.nth(place).alias(ours) for place, ours in enumerate(names, 1) if ours)
    return Scan(name=name, headers=headers, lazy=lazy.select(ROW, *columns), **origin)
