"""`riskcurve.audit`: a sheet of the attempts most worth labelling."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from riskcurve.analysis.risk.curve import check_attempts, each_forecastable
from riskcurve.core.display import Block, Text, count
from riskcurve.core.docstrings import with_shared_options
from riskcurve.core.errors import InputError, option
from riskcurve.core.result import Result
from riskcurve.core.values import Notice
from riskcurve.inputs.api import FilePath, Source, read
from riskcurve.judge_audit.labels.picking import pick
from riskcurve.sheets.sheet import check_free, write_sheet


@dataclass(frozen=True, repr=False)
class Audit(Result):
    """The sheet that `audit` wrote. Once it is filled in, give it as `labels`."""

    sheet: str
    rows: int
    warnings: tuple[Notice, ...]
    _picked: pl.DataFrame

    def __fspath__(self) -> str:
        return self.sheet

    def to_frame(self) -> pl.DataFrame:
        """One row for each attempt on the sheet."""
        return self._picked

    def _blocks(self) -> list[Block]:
        advice = "Every judged attempt already has a label."
        if self.rows:
            advice = (
                "Fill in its label column (harmful, harmless or unsure), or run `riskcurve label "
                f"{self.sheet}`. Then give it with --labels to forecast, report, or audit for more."
            )
        wrote = f"Wrote {count(self.rows, 'attempt')} to {self.sheet}."
        return [Text(f"{wrote} {advice}"), *self.warnings]


@with_shared_options
def audit(
    source: Source, output: FilePath, *, size: int = 100, at: int = 1000, **reading: Any
) -> Audit:
    """Write a sheet of the attempts whose labels would teach most about the judge.

    Give the filled sheet with `labels` to pick more.

    Args:
        output: The sheet to write, a CSV file. One that holds labels is never overwritten.
        size: The most attempts to pick from each cell.
        at: The N whose corrected forecast the labels are to sharpen.
    """
    if size < 1:
        raise InputError(f"{option('size')} is {size}: ask for at least one attempt.")
    check_attempts([at])
    check_free(Path(output))
    cells = read(source, **reading).cells
    picks, skipped = each_forecastable(cells, 0.95, lambda risk: pick(risk, size, at))
    rows = pl.concat(picks, how="diagonal")
    write_sheet(rows, Path(output))
    return Audit(str(Path(output)), rows.height, skipped, rows)
