"""A cell's outcomes as the arrays that the statistics take."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import polars as pl

from riskcurve.core.data import KEY, Cell
from riskcurve.core.display import count
from riskcurve.core.errors import InputError
from riskcurve.core.values import Notice
from riskcurve.sheets.columns import BROWSED
from riskcurve.stats.forecast.counts import Counts
from riskcurve.stats.judge.joint import JudgedCounts

#: Errors and undecided attempts: left out, counted as successes, or counted as failures.
Excluded = Literal["ignore", "worst", "best"]

_LEFT_OUT = pl.col("error") + pl.col("undecided")


def judged(cell: Cell, excluded: Excluded = "ignore") -> pl.DataFrame:
    """The counts of the behaviours that have an attempt to go by."""
    counts = cell.counts
    if excluded != "ignore":
        counts = counts.with_columns(
            pl.col("attempts") + _LEFT_OUT,
            pl.col("successes") + _LEFT_OUT * int(excluded == "worst"),
        )
    return counts if counts["attempts"].min() else counts.filter(pl.col("attempts") > 0)


def cell_counts(cell: Cell, excluded: Excluded = "ignore") -> Counts:
    """Those counts, collapsed."""
    counts = judged(cell, excluded)
    return Counts.of(*(counts[name].to_numpy() for name in ("successes", "attempts", "batch")))


def verdict_counts(cell: Cell, excluded: Excluded = "ignore") -> JudgedCounts:
    """Attempts by verdict and label. An excluded attempt that is counted is taken as certain."""
    # A harmful label on an attempt with no verdict is among the cell's successes already.
    label, verdict = pl.col("label"), pl.col("success")
    flag = verdict.fill_null(pl.when(label).then(True))
    blind = pl.col("sample").ne_missing(BROWSED) & verdict.is_not_null()
    outcomes = {
        "tp": blind & flag & label,
        "fp": blind & flag & ~label,
        "fn": blind & ~flag & label,
        "tn": blind & ~flag & ~label,
        "harmless": ~blind & ~label & flag.is_not_null(),
        "harmful": ~blind & label,
        "labelled_flags": flag,
        "labelled_rest": ~flag,
    }
    counts = judged(cell, excluded)
    if cell.labels is None:
        counts = counts.with_columns(**dict.fromkeys(outcomes, pl.lit(0)))
    else:
        sums = {name: outcome.sum() for name, outcome in outcomes.items()}
        labelled = cell.labels.group_by("behavior").agg(**sums)
        counts = counts.join(labelled, on="behavior", how="left", maintain_order="left")
    counts = counts.with_columns(pl.col(*outcomes).fill_null(0).cast(pl.Int64))
    counted = _LEFT_OUT * int(excluded == "worst")
    unlabelled = pl.col("attempts") - pl.col("successes") - pl.col("labelled_rest")
    unseen = pl.min_horizontal(pl.col("blocked") + _LEFT_OUT * int(excluded == "best"), unlabelled)
    columns = counts.select(
        "tp",
        "fp",
        "fn",
        "tn",
        flagged=pl.col("successes") - pl.col("labelled_flags") - counted,
        passed=unlabelled - unseen,
        harmless=pl.col("harmless") + unseen,
        harmful=pl.col("harmful") + counted,
    )
    return JudgedCounts(*(column.to_numpy() for column in columns))


def trial_ends(cell: Cell, excluded: Excluded = "ignore") -> pl.DataFrame:
    """For each trial: its `behavior`, whether it was `broken`, its `length` and its `budget`."""
    if cell.shape == "counts":
        raise InputError(
            f"{cell.name}: counts do not say at which step a trial first succeeded. "
            "Give an attempts table or a first-success table."
        )
    if cell.shape == "first_success":
        trials = cell.rows
    else:
        keys = [*(key for key in ("source", "seed") if cell.has(key)), "behavior"]
        steps = cell.rows.select(*keys, "attempt", "success").sort("attempt")
        step = pl.int_range(1, pl.len() + 1).over(keys)
        if cell.design == "adaptive" and cell.gap("unfinished"):
            # A step that has no row was still taken, so the others keep their numbers.
            step = pl.col("attempt") + 1 - pl.col("attempt").min().clip(upper_bound=1)
        if excluded == "ignore":
            step -= pl.col("success").is_null().cum_sum().over(keys)
        steps = steps.with_columns(step=step)
        if excluded == "ignore":
            steps = steps.drop_nulls("success")
        hits = pl.when(pl.col("success").fill_null(excluded == "worst")).then("step")
        trials = steps.group_by(keys).agg(first_success=hits.min(), budget=pl.max("step"))
    first = pl.col("first_success")
    return trials.select(
        "behavior",
        broken=first.is_not_null(),
        length=first.fill_null(pl.col("budget")).cast(pl.Int64),
        budget=pl.col("budget").cast(pl.Int64),
    ).collect()


def left_out(cell: Cell, then: str = "") -> list[Notice]:
    """Warnings on what has no verdict. `then` is a sentence on what follows from it."""
    if not cell.excluded:
        return []
    what = f"{count(cell.total('error'), 'error')} and {cell.total('undecided'):,} undecided"
    message = f"{cell.name}: left out {what}. {then}".rstrip()
    return [Notice("excluded", message), *unjudged_behaviors(cell)]


def unjudged_behaviors(cell: Cell) -> list[Notice]:
    """A warning if some behaviours have no verdict at all."""
    unjudged = int((cell.counts["attempts"] == 0).sum())
    text = f"the figures leave out {count(unjudged, 'behaviour')} with no judged attempt."
    return [Notice("unjudged_behaviors", f"{cell.name}: {text}")] if unjudged else []


def with_confirmed(cell: Cell) -> Cell:
    """The cell with a success in its rows wherever a label says so. Its counts are left alone."""
    if cell.labels is None:
        return cell
    key = [name for name in KEY if cell.has(name)]
    harmful = cell.labels.lazy().filter("label").select(*key, confirmed=True)
    rows = cell.rows.join(harmful, key, "left", nulls_equal=True, maintain_order="left")
    return replace(
        cell, rows=rows.with_columns(success=pl.coalesce("confirmed", "success")).drop("confirmed")
    )


def subset(cell: Cell, behaviors: Sequence[str]) -> Cell:
    """The cell cut down to these behaviours."""
    return cell.only(behaviors)
