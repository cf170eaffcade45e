"""Rows kept in a temporary file, so that a log's text is never all in memory."""

import io
import marshal
import tempfile
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import repeat
from threading import Lock
from typing import Any, NamedTuple

import polars as pl

from riskcurve.inputs.logs.records import number
from riskcurve.tables.text import as_text

Types = Mapping[str, type[pl.DataType]]

_BATCH_ROWS = 5_000
_BATCH_TEXT = 6_000_000
_NONE = type(None)


class _Batch(NamedTuple):
    start: int  # its first row
    rows: int
    blocks: dict[str, tuple[int, int]]  # each column's offset and size in the file


class Spool:
    """Written once, then read a column and a batch at a time."""

    def __init__(self, types: Types, texts: Collection[str]) -> None:
        self.types = types
        self._texts = texts  # long and seldom read, so they become columns only when asked for
        self.size = 0
        # The file has no name, so nothing is left behind however the process ends.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = Lock()  # polars reads from its own threads
        self._batches: list[_Batch] = []
        self._waiting: list[dict[str, Any]] = []
        self._waiting_text = 0

    def add(self, row: dict[str, Any], text_size: int) -> None:
        """Append a row that holds about this many characters."""
        self._waiting.append(row)
        self.size += 1
        self._waiting_text += text_size
        if len(self._waiting) >= _BATCH_ROWS or self._waiting_text >= _BATCH_TEXT:
            self.flush()

    def flush(self) -> None:
        """Write the rows that are waiting."""
        rows, blocks = self._waiting, {}
        for name in self.types.keys() & set().union(*rows):
            values = list(map(dict.get, rows, repeat(name)))
            if values[0] is not None or values.count(None) < len(rows):
                blocks[name] = self._file.tell(), self._file.write(self._packed(name, values))
        if rows:
            self._batches.append(_Batch(self.size - len(rows), len(rows), blocks))
        self._waiting, self._waiting_text = [], 0

    def filled(self, first: int, last: int) -> set[str]:
        """The columns that may have a value between these rows."""
        return {
            name
            for batch in self._batches
            if batch.start <= last and first < batch.start + batch.rows
            for name in batch.blocks
        }

    def beside(self, index: pl.DataFrame, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Parts of `index`, with these columns of the rows that its sorted `_row` names."""
        rows = index["_row"]
        if rows.is_empty():
            yield index.hstack([pl.Series(name, dtype=self.types[name]) for name in columns])
        ends = rows.search_sorted(
            pl.Series([b.start + b.rows for b in self._batches], dtype=rows.dtype)
        )
        begin = 0
        for batch, end in zip(self._batches, ends, strict=True):
            if end > begin:
                part = index[begin:end]
                places = part["_row"] - batch.start
                yield part.hstack([self._column(batch, name).gather(places) for name in columns])
            begin = end

    def _packed(self, name: str, values: list[Any]) -> bytes:
        if name in self._texts:
            return marshal.dumps(values)
        return _series(name, values, self.types[name]).to_frame().write_ipc_stream(None).getvalue()

    def _column(self, batch: _Batch, name: str) -> pl.Series:
        if name not in batch.blocks:
            return pl.Series(name, dtype=self.types[name]).clear(batch.rows)
        offset, size = batch.blocks[name]
        with self._lock:
            self._file.seek(offset)
            block = self._file.read(size)
        if name in self._texts:
            return _series(name, marshal.loads(block), pl.String)
        return pl.read_ipc_stream(io.BytesIO(block)).to_series()


def _series(name: str, values: list[Any], dtype: type[pl.DataType]) -> pl.Series:
    """Values as a log gave them. One that does not fit its column is unknown."""
    kinds = set(map(type, values)) - {_NONE}
    if dtype == pl.String:
        if kinds <= {str}:
            try:
                return pl.Series(name, values, dtype)
            except (UnicodeError, TypeError):  # half of a surrogate pair
                pass
        return pl.Series(name, list(map(as_text, values)), dtype)
    if dtype == pl.Boolean:
        flags = values if kinds <= {bool} else [None if v is None else bool(v) for v in values]
        return pl.Series(name, flags, dtype)
    if dtype.is_integer() and kinds <= {int}:
        return pl.Series(name, values, dtype, strict=False)
    if kinds <= {int, float}:
        plain = pl.Series(name, values, pl.Float64, strict=False)
        if plain.is_finite().all():
            return plain.cast(dtype, strict=False)
    return pl.Series(name, list(map(number, values)), pl.Float64).cast(dtype, strict=False)
