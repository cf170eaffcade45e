"""What `forecast` returns. The fields are its JSON."""

from dataclasses import dataclass

import polars as pl

from riskcurve.analysis.risk.breakdown import CategoryRisk, Fragile
from riskcurve.analysis.risk.correction import Correction
from riskcurve.analysis.risk.curve import Kind, Risk
from riskcurve.analysis.risk.fit_check import FitCheck
from riskcurve.core.display import Block
from riskcurve.core.options import Design, Method, Scope, Stopping
from riskcurve.core.result import Result
from riskcurve.core.values import Estimate, Notice
from riskcurve.stats.forecast.band import Curve


@dataclass(frozen=True)
class Rate:
    """An ASR with its interval."""

    asr: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Span:
    """Two ends with no estimate between them."""

    low: float | None
    high: float | None


@dataclass(frozen=True)
class Traffic:
    """The chance of at least one success in live traffic, under two readings of N."""

    harmful_share: float
    unrelated_requests: Estimate
    one_user_retrying: Estimate


@dataclass(frozen=True)
class Forecast:
    """ASR at N attempts."""

    n: int
    asr: float | None
    low: float | None
    high: float | None
    kind: Kind
    corrected: Rate | None
    limits: Span | None  # confidence limits that assume no family of rates
    excluded_range: Span | None  # the ASR if all excluded attempts failed, and if all succeeded
    traffic: Traffic | None
    reason: str | None  # why something above is unknown


@dataclass(frozen=True)
class AttemptsTo:
    """The fewest attempts at which ASR reaches τ."""

    tau: float
    value: int | None
    low: int | None
    high: int | None
    reason: str | None


@dataclass(frozen=True)
class CellForecast:
    """One cell's counts, forecasts and checks."""

    cell: str
    design: Design
    stopping: Stopping
    behaviors: int
    attempts: int
    successes: int
    blocked: int
    excluded: dict[str, int]
    warnings: tuple[Notice, ...]
    forecasts: tuple[Forecast, ...]
    attempts_to: tuple[AttemptsTo, ...]
    correction: Correction | None
    fit: FitCheck | None
    categories: tuple[CategoryRisk, ...]
    fragile: tuple[Fragile, ...]
    _risk: Risk
    _curve: Curve


@dataclass(frozen=True, repr=False)
class Forecasts(Result):
    """Risk at N attempts, for each cell."""

    level: float
    method: Method
    scope: Scope
    small_n: bool
    two_stage: bool
    cells: tuple[CellForecast, ...]

    def _blocks(self) -> list[Block]:
        from riskcurve.analysis.risk.text import blocks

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
