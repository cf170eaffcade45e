"""A store as one attempts table that every analysis reads back."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from riskcurve.core.csv_text import write_csv
from riskcurve.core.data import TRIED
from riskcurve.core.errors import InputError
from riskcurve.core.values import Notice
from riskcurve.store.reading import StoredCell, read_cells

_TEXT = (
    "request",
    "context",
    "prompt",
    "reply",
    "reasoning",
    "transcript",
    "judge_answer",
    "error",
)
_OF_CELL = ("target", "attack", "judge", "judge_id", "design", "stopping")
_FIRST = ("cell", "behavior", "seed", "attempt", "status", "success", "score", "category")


def export(store: Path, output: Path, *, text: bool) -> tuple[int, list[Notice]]:
    """Write every attempt, a batch at a time. Returns the row count and the store's warnings."""
    suffix = output.suffix.lower()
    if suffix not in (".csv", ".jsonl", ".parquet"):
        raise InputError(f"{output}: name a .csv, .jsonl or .parquet file.")
    if not output.parent.is_dir():
        raise InputError(f"{output}: there is no folder {output.parent}.")
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is not a plain file. Name another.")
    cells = read_cells(store, extras=True)
    tables = [_table(cell, text) for cell in cells]
    if not tables:
        raise InputError(f"{store} holds no attempts yet.")
    # Written beside its place and then moved, so that a failure leaves an earlier export whole.
    partial = output.with_name(f".{output.name}.partial")
    try:
        if suffix == ".csv":
            with partial.open("wb") as file:
                for index, batch in enumerate(_batches(tables)):
                    write_csv(batch, file, header=index == 0)
        elif suffix == ".jsonl":
            pl.concat(tables).sink_ndjson(partial)
        else:
            pl.concat(tables).sink_parquet(partial)
        partial.replace(output)
    except (OSError, pl.exceptions.PolarsError):
        raise InputError(
            f"{output} could not be written. Check that its folder is writable and has space."
        ) from None
    finally:
        partial.unlink(missing_ok=True)
    rows = sum(cell.source.tallies.select(TRIED.sum()).item() for cell in cells)
    return rows, list(dict.fromkeys(notice for cell in cells for notice in cell.warnings))


def _table(cell: StoredCell, text: bool) -> pl.LazyFrame:
    rows = cell.rows.with_columns(
        pl.col("^.*_tokens$").cast(pl.Int64),
        pl.from_epoch((pl.col("time") * 1000).cast(pl.Int64), "ms").dt.strftime("%FT%T%.3fZ"),
        **cell.traits(),
    )
    first = (*_FIRST, *_OF_CELL)
    return rows.select(*first, pl.exclude(*first, *_TEXT), *(_TEXT if text else ()))


def _batches(tables: list[pl.LazyFrame]) -> Iterator[pl.DataFrame]:
    for table in tables:
        yield from table.collect_batches()
