"""Writing a sheet of the attempts most worth labelling."""

from pathlib import Path

import polars as pl

from riskcurve.analysis.risk.curve import check_attempts, each_forecastable
from riskcurve.core.data import Data
from riskcurve.core.errors import InputError
from riskcurve.core.values import Notice
from riskcurve.judge_audit.labels.picking import pick
from riskcurve.sheets.sheet import check_free, write_sheet


def audit(data: Data, size: int, at: int, output: Path) -> tuple[pl.DataFrame, tuple[Notice, ...]]:
    """Write at most `size` attempts per cell. Returns them, and why any cell was skipped."""
    if size < 1:
        raise InputError(f"size is {size}: ask for at least one attempt.")
    check_attempts([at])
    check_free(output)
    picks, skipped = each_forecastable(data.cells, 0.95, lambda risk: pick(risk, size, at))
    rows = pl.concat(picks, how="diagonal")
    write_sheet(rows, output)
    return rows, skipped
