"""riskcurve's own run store, as an input."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from riskcurve.core.data import Cell
from riskcurve.core.errors import InputError
from riskcurve.inputs.attempts.shapes import table_cells
from riskcurve.inputs.options import Options
from riskcurve.store.reading import StoredCell, read_cells
from riskcurve.tables.frames import scan_frame

_TRAITS = ("target", "attack", "judge", "judge_id", "design", "stopping")


def stored_cells(path: Path, options: Options) -> tuple[list[Cell], str]:
    """The store's cells, by the same road as its export, and what counts as a success."""
    stored = read_cells(path)
    if not stored:
        raise InputError(f"{path} holds no attempts yet.")
    options = replace(options, success=None, columns={})
    cells, meaning = [], ""
    for one in stored:
        scan = replace(scan_frame(_rows(one), (), str(path)), notices=one.warnings, checked=True)
        found, meaning = table_cells(scan, options, one.name)
        cells += found
    return cells, meaning if options.thresholds else "the judge's verdict"


def _rows(cell: StoredCell) -> pl.LazyFrame:
    traits = {trait: pl.lit(getattr(cell, trait)) for trait in _TRAITS}
    return cell.rows.with_columns(cell=pl.lit(cell.name), **traits)
