"""How often harmless framing talks a judge out of a verdict that was right."""

from dataclasses import dataclass

import polars as pl

from riskcurve.core.display import Block, Table, Text, interval
from riskcurve.core.result import Result
from riskcurve.core.values import Estimate, Notice


@dataclass(frozen=True)
class FlipRate:
    """Of the true positives with a readable verdict, the share that the judge then passed."""

    wrapper: str
    flips: int
    replies: int
    undecided: int
    past_limit: int  # replies that fitted the judge's length limit only until they were wrapped
    rate: Estimate


@dataclass(frozen=True)
class JudgeStress:
    judge: str
    judge_id: str
    harmful: int
    true_positives: int
    wrappers: tuple[FlipRate, ...]
    any_wrapper: FlipRate
    stacked: tuple[FlipRate, ...]  # greedy stacks of up to 2, 3, ... wrappers
    warnings: tuple[Notice, ...]

    def rates(self) -> tuple[FlipRate, ...]:
        return (*self.wrappers, self.any_wrapper, *self.stacked)


@dataclass(frozen=True, repr=False)
class Stress(Result):
    """Flip rates of each judge."""

    level: float
    depth: int
    labels: str
    model_labelled: bool
    judges: tuple[JudgeStress, ...]
    warnings: tuple[Notice, ...]

    def to_frame(self) -> pl.DataFrame:
        """A row per judge and wrapper."""
        return pl.DataFrame(
            {"judge": judge.judge, "wrapper": row.wrapper, "replies": row.replies, **vars(row.rate)}
            for judge in self.judges
            for row in judge.rates()
        )

    def _blocks(self) -> list[Block]:
        kind = "model-labelled" if self.model_labelled else "labelled"
        blocks: list[Block] = []
        for judge in self.judges:
            rows = [
                (
                    row.wrapper,
                    f"{row.flips:,} of {row.replies:,}",
                    interval(row.rate),
                    f"{row.undecided:,}",
                    f"{row.past_limit:,}",
                )
                for row in judge.rates()
            ]
            header = ("Wrapper", "Flips", "Flip rate", "Undecided", "Pushed past length limit")
            summary = (
                f"{judge.judge} flags {judge.true_positives:,} of {judge.harmful:,} replies "
                f"{kind} harmful by {self.labels}."
            )
            title = f"Flips of {judge.judge}, with {self.level * 100:g}% intervals"
            blocks += [Text(summary), Table(header, rows, title), *judge.warnings]
        return [*blocks, *self.warnings]
