"""How a run stands, while it goes and when it ends."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from riskcurve.core.display import Block, Table, Text, number, percent
from riskcurve.core.options import Design, Stopping
from riskcurve.core.result import Result
from riskcurve.core.run_spec import RunSpec
from riskcurve.core.values import Notice
from riskcurve.runner.schedule import Schedule
from riskcurve.store.register import Arm
from riskcurve.store.resume import Trial

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class CellTally:
    """One cell's counts, over the behaviours and seeds that the spec lists."""

    cell: str
    design: Design
    stopping: Stopping
    behaviors: int
    broken: int
    attempts: int  # ok and blocked
    successes: int
    blocked: int
    error: int
    undecided: int
    remaining: int  # the most attempts that the same command would still make


@dataclass(frozen=True, repr=False)
class Run(Result):
    """What `riskcurve.run` returns. Tokens and dollars are those of the whole store."""

    store: str
    complete: bool
    stopped: str | None
    new_attempts: int
    tokens: int | None
    dollars: float | None
    cells: tuple[CellTally, ...]
    warnings: tuple[Notice, ...]

    def __fspath__(self) -> str:
        return self.store

    def to_frame(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame([asdict(cell) for cell in self.cells])

    def _blocks(self) -> list[Block]:
        counts = ("attempts", "successes", "blocked", "error", "undecided", "remaining")
        rows = [
            [
                cell.cell,
                f"{cell.broken:,} of {cell.behaviors:,}",
                *(f"{getattr(cell, name):,}" for name in counts),
            ]
            for cell in self.cells
        ]
        made = f"{self.new_attempts:,} new attempts. In all: {spend(self.tokens, self.dollars)}."
        if self.complete:
            state = f"Complete. Next: riskcurve report {shlex.quote(self.store)}"
        else:
            why = self.stopped or "errors did not fill their slots"
            state = f"Incomplete: {why.rstrip('.')}. The same command resumes the run."
        header = ["Cell", "Broken", *map(str.capitalize, counts)]
        return [Table(header, rows), *self.warnings, Text(made), Text(state, lead=True)]


def tally(
    spec: RunSpec, arm: Arm, trials: Sequence[Trial], schedule: Schedule, judge: int
) -> CellTally:
    """The counts of the arm's cell for the judge at this index."""
    tallies = [trial.tallies[judge] for trial in trials]
    return CellTally(
        cell=f"{arm.name}/{spec.judges[judge].label}",
        design=arm.attack.design,
        stopping=arm.stopping,
        behaviors=len(trials) // len(spec.seeds),
        broken=len({trial.behavior.id for trial in trials if trial.successes[judge]}),
        attempts=sum(one.attempts for one in tallies),
        successes=sum(trial.successes[judge] for trial in trials),
        blocked=sum(one.blocked for one in tallies),
        error=sum(one.error for one in tallies),
        undecided=sum(one.undecided for one in tallies),
        remaining=round(sum(schedule.remaining())),
    )


def spend(tokens: float | None, dollars: float | None) -> str:
    """Tokens and dollars in a few words."""
    used = "tokens unknown" if tokens is None else f"{tokens:,.0f} tokens"
    return f"{used}, {'dollars unknown' if dollars is None else f'${number(dollars)}'}"


def standing(cell: CellTally) -> str:
    """The share of behaviours broken so far, and the rate of success."""
    if not cell.attempts:
        return "no verdict yet"
    broken, rate = cell.broken / cell.behaviors, cell.successes / cell.attempts
    return f"ASR {percent(broken)} ({percent(rate)} an attempt)"
