"""What `forecast` returns."""

from dataclasses import dataclass

import polars as pl

from riskcurve.analysis.risk.figures import ForecastFigures
from riskcurve.analysis.risk.text import blocks
from riskcurve.core.display import Block
from riskcurve.core.result import Result


@dataclass(frozen=True, repr=False)
class Forecasts(ForecastFigures, Result):
    """Risk at N attempts, for each cell, and for each target's attacks together."""

    def _blocks(self) -> list[Block]:
        return blocks(self)

    @property
    def exit_status(self) -> int:
        """1 if some cell has no judged attempt, so that a broken run cannot look safe."""
        return int(any(not cell.attempts for cell in self.cells))

    def to_frame(self) -> pl.DataFrame:
        """One row for each cell and N."""
        rates = ("asr", "low", "high")
        schema = {"cell": pl.String, "n": pl.Int64, "kind": pl.String}
        schema |= {prefix + name: pl.Float64 for prefix in ("", "corrected_") for name in rates}
        rows = [
            [cell.cell, found.n, found.kind]
            + [getattr(part, name, None) for part in (found, found.corrected) for name in rates]
            for cell in self.cells
            for found in cell.forecasts
        ]
        return pl.DataFrame(rows, schema=schema, orient="row")
