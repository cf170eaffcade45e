"""Large text files, handed to polars a block at a time so that memory stays flat."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from riskcurve.core.errors import InputError
from riskcurve.tables import limits

#: Text files up to this size are parsed in Python, which forgives more; larger ones by polars.
SMALL_FILE = 1 << 20
BLOCK = 8 << 20
_QUOTE, _LF, _CR = b'"\n\r'


def blocks(path: Path, start: int = 0) -> Iterator[bytes]:
    """The bytes from `start` on, in blocks that end where a line does."""
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(BLOCK):
            rest = file.readline(limits.LINE + 1)
            if len(rest) > limits.LINE:
                raise InputError(f"{path} has a line past the limit of {limits.LINE:,} characters.")
            yield block + rest


def lazy_blocks(
    path: Path,
    offsets: Sequence[int],
    names: Sequence[str],
    parse: Callable[[bytes, list[str]], pl.DataFrame],
) -> pl.LazyFrame:
    """Text columns of the blocks between the offsets. `parse` is told which a query needs."""
    path = path.resolve()

    def source(
        columns: list[str] | None, keep: pl.Expr | None, limit: int | None, _batch: int | None
    ) -> Iterator[pl.DataFrame]:
        with path.open("rb") as file:
            file.seek(offsets[0])
            for size in np.diff(offsets).tolist():
                frame = parse(file.read(size), columns or list(names))
                if limit is not None:
                    frame, limit = frame.head(limit), max(limit - frame.height, 0)
                yield frame if keep is None else frame.filter(keep)
                if limit == 0:
                    return

    return register_io_source(source, schema=dict.fromkeys(names, pl.String))


def regular_csv(path: Path, start: int, separator: str, width: int) -> list[int] | None:
    """Offsets between records, if quotes are in their places and rows are as wide as the header.

    polars checks neither when it reads only some columns, and would shift or swallow rows.
    """
    offsets, held = [start], b""
    for block in blocks(path, start):
        held += block
        if len(held) > limits.LINE:
            return None
        data = np.frombuffer(held, np.uint8)
        quotes = np.flatnonzero(data == _QUOTE) if _QUOTE in held else np.empty(0, int)
        if len(quotes) % 2:
            continue  # the block ends inside a quoted field
        if not _is_regular(data, quotes, ord(separator), width):
            return None
        offsets.append(offsets[-1] + len(held))
        held = b""
    return None if held else offsets


def _is_regular(data: np.ndarray, quotes: np.ndarray, separator: int, width: int) -> bool:
    if len(quotes):
        before, after = quotes[::2] - 1, quotes[1::2] + 1
        beside = data[np.concatenate([before[before >= 0], after[after < len(data)]])]
        if not np.isin(beside, [separator, _QUOTE, _LF, _CR]).all():
            return False
        runs = np.diff(quotes, prepend=0, append=len(data))
        data = data * np.repeat(np.arange(len(runs)) % 2 == 0, runs)  # blanks what is quoted
    lines = np.count_nonzero(data == _LF) + (data[-1] != _LF)
    separators = np.count_nonzero(data == separator)
    if separators != lines * (width - 1):
        lengths = np.diff(np.flatnonzero(data == _LF), prepend=-1)
        lines -= np.count_nonzero(lengths <= len(b"\r\n"))  # empty lines
    return bool(separators == lines * (width - 1))
