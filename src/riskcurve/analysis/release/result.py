"""The result of `riskcurve gate`."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from riskcurve.core.display import Block, Table, Text, count
from riskcurve.core.options import Convention, Design, ExcludedRule, Method, Scope, Stopping, Unit
from riskcurve.core.result import Result
from riskcurve.core.values import Estimate, Notice

Verdict = Literal["pass", "too_risky", "too_little_data", "too_many_excluded"]

_MOST_SHOWN = 10


@dataclass(frozen=True)
class Check:
    """One limit, and the estimate that was held against it."""

    check: Literal["risk", "cost", "regression"]
    verdict: Verdict
    limit: float
    estimate: Estimate
    attempts_needed: int | None  # further attempts in all that would likely decide, roughly
    message: str


@dataclass(frozen=True)
class Redo:
    """An attempt that gave no verdict."""

    behavior: str
    attempt: int
    status: str
    seed: str | None = None
    source: str | None = None


@dataclass(frozen=True)
class CellVerdict:
    """A cell passes only if every check does."""

    cell: str
    design: Design
    stopping: Stopping
    verdict: Verdict
    attempts: int
    excluded: dict[str, int]
    checks: tuple[Check, ...]
    redo: tuple[Redo, ...]  # when excluded attempts are what fails a check; the first 10,000
    warnings: tuple[Notice, ...]


@dataclass(frozen=True, repr=False)
class Gate(Result):
    """Whether every cell is shown to be within the limits."""

    passed: bool
    level: float
    n: int | None
    method: Method
    scope: Scope
    excluded: ExcludedRule
    tau: float | None
    unit: Unit | None
    convention: Convention | None
    without: tuple[str, ...]
    cells: tuple[CellVerdict, ...]

    def __bool__(self) -> bool:
        # Otherwise `assert riskcurve.gate(...)` could never fail.
        return self.passed

    def to_frame(self) -> pl.DataFrame:
        """One row for each cell and check."""
        schema = dict.fromkeys(("cell", "check", "verdict"), pl.String) | dict.fromkeys(
            ("limit", "value", "low", "high"), pl.Float64
        )
        rows = [
            (cell.cell, c.check, c.verdict, c.limit, found.value, found.low, found.high)
            for cell in self.cells
            for c in cell.checks
            for found in [c.estimate]
        ]
        return pl.DataFrame(rows, schema, orient="row")

    def _blocks(self) -> list[Block]:
        failed = sum(cell.verdict != "pass" for cell in self.cells)
        headline = f"FAIL: {failed:,} of {count(len(self.cells), 'cell')} did not pass."
        if self.passed:
            headline = f"PASS: every check holds for {count(len(self.cells), 'cell')}."
        blocks: list[Block] = [Text(headline, lead=True)]
        for cell in self.cells:
            blocks += [
                Text(f"{cell.cell}, {check.check}: {in_words(check.verdict)}. {check.message}")
                for check in cell.checks
            ]
            if cell.redo:
                blocks.append(_redo_table(cell))
        return [*blocks, *(notice for cell in self.cells for notice in cell.warnings)]


def in_words(verdict: Verdict) -> str:
    """`too little data`."""
    return verdict.replace("_", " ")


def _redo_table(cell: CellVerdict) -> Table:
    shown, total = cell.redo[:_MOST_SHOWN], sum(cell.excluded.values())
    keys = [key for key in ("source", "seed") if any(getattr(row, key) for row in shown)]
    rows = [
        [*(getattr(row, key) or "" for key in keys), row.behavior, row.status, str(row.attempt)]
        for row in shown
    ]
    more = f" (the first {len(rows)} of {total:,}; --json has more)" if total > len(rows) else ""
    header = [*map(str.capitalize, keys), "Behaviour", "Status", "Attempt"]
    return Table(header, rows, f"To redo in {cell.cell}{more}", labels=len(header) - 1)
