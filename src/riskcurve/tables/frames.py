"""Tables that are already in memory: polars and pandas frames, and arrays."""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from riskcurve.core.errors import InputError
from riskcurve.tables.scan import Scan, named_scan
from riskcurve.tables.table import ROW
from riskcurve.tables.text import as_text


def is_frame(source: object) -> bool:
    """Whether this is a polars or pandas frame. pandas is never imported."""
    return isinstance(source, pl.DataFrame | pl.LazyFrame) or (
        hasattr(source, "iloc") and hasattr(source, "columns")
    )


def scan_frame(frame: Any, expect: Collection[str], name: str = "data", unit: str = "row") -> Scan:
    """The table in a frame, with rows numbered from 1."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        header = frame.collect_schema().names()
        lazy = frame.lazy().select(pl.nth(i).alias(str(i)) for i in range(len(header)))
    else:
        if any(level is not None and level not in frame.columns for level in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        header = [str(column) for column in frame.columns]
        lazy = pl.LazyFrame({str(i): _from_pandas(frame.iloc[:, i]) for i in range(len(header))})
    return named_scan(lazy.with_row_index(ROW, 1), header, expect, name=name, unit=unit)


def _from_pandas(column: Any) -> pl.Series:
    # polars' own conversion needs pyarrow for text and nullable columns.
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    return pl.Series(
        [None if gone else as_text(str(value)) for value, gone in pairs], dtype=pl.String
    )


def frame_of_arrays(source: Any) -> pl.DataFrame:
    """A tuple `(successes, attempts)` as counts, or a 2-D array of outcomes as attempts."""
    usage = (
        "Give a path, a data frame, a 2-D array of behaviours by attempts, or a tuple "
        "(successes, attempts) of arrays with one entry for each behaviour."
    )
    is_pair = isinstance(source, tuple) and len(source) == 2
    try:
        parts = [_floats(part) for part in (source if is_pair else [source])]
        arrays = np.broadcast_arrays(*parts)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"The input is not numbers in rows of equal length. {usage}") from None
    if arrays[0].ndim != (1 if is_pair else 2):
        raise InputError(f"The input is an array of shape {arrays[0].shape}. {usage}")
    size = len(arrays[0])
    # Padded, so that the order of names is the order of the array.
    names = pl.int_range(size, eager=True).cast(pl.String).str.zfill(len(str(size - 1)))
    if is_pair:
        return pl.DataFrame({"behavior": names, "successes": arrays[0], "attempts": arrays[1]})
    behavior, attempt = np.indices(arrays[0].shape).reshape(2, -1)
    return pl.DataFrame(
        {"behavior": names.gather(behavior), "attempt": attempt, "score": arrays[0].ravel()}
    )


def _floats(values: Any) -> Any:
    return np.ma.filled(np.ma.asarray(values, dtype=np.float64), np.nan)
