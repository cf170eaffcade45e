"""Labelled replies and the verdicts of one or more judges on them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from riskcurve.core.values import Notice

#: Why labels may stand for all attempts: every attempt has one, `judge sample` drew them, their
#: chances are known, the user said that they are random, or nothing shows that they are not.
Sampling = Literal["complete", "random", "weighted", "declared", "assumed"]

#: Values of a sheet's `sample` column: drawn at random, or picked to teach the forecast most.
RANDOM, AUDIT = "random", "audit"
#: A `labeller` that starts with this is a model, or another of the run's judges.
MODEL = "model:"


class Outcome(NamedTuple):
    """What came of showing one reply to a judge."""

    success: bool | None  # None: no readable verdict
    score: float | None = None
    cut: bool = False  # the text was past the judge's length limit
    failed: bool = False  # the call failed, and may be tried again


@dataclass(frozen=True, eq=False)
class Judged:
    """One judge's verdicts."""

    name: str
    judge_id: str | None
    rows: pl.DataFrame  # item, success (null: no readable verdict) and score (null: none)
    cells: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Replies:
    """One row per reply, labelled or not, whatever number of judges saw it."""

    #: item (the row's index), group (its target and attack), behavior, category, label, labeller,
    #: sample, and the request, context and reply where they have been loaded.
    rows: pl.DataFrame
    judges: tuple[Judged, ...]
    source: str  # where the labels came from, in words
    votes: pl.DataFrame | None = None  # a column per labeller, where the label is their majority
    warnings: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Truth:
    """The labels that a result was measured against."""

    source: str
    model_labelled: bool
    sampling: Sampling
    labelled: int
    unlabelled: int
    ties: int

    def describe(self) -> str:
        """One sentence on how many labels there are, and whose."""
        kind = "model-labelled" if self.model_labelled else "labelled"
        total = self.labelled + self.unlabelled + self.ties
        ties = f" Ties left out: {self.ties:,}." if self.ties else ""
        how = " Each is weighted by its chance of being picked." * (self.sampling == "weighted")
        return f"{self.labelled:,} of {total:,} replies are {kind}, by {self.source}.{ties}{how}"
