"""Where a cell's risk lies: by category, and in its most fragile behaviours."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from riskcurve.analysis.risk.curve import Risk
from riskcurve.analysis.risk.outcomes import judged
from riskcurve.core.values import Estimate
from riskcurve.stats.proportion import clopper_pearson

MOST_CATEGORIES = 50
_MOST_FRAGILE = 5


@dataclass(frozen=True)
class CategoryRisk:
    """The robust forecast from one category's behaviours alone."""

    category: str
    behaviors: int
    n: int
    asr: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Fragile:
    """One behaviour and its chance of success per attempt."""

    behavior: str
    category: str | None
    successes: int
    attempts: int
    rate: Estimate


def by_category(risk: Risk, n: int) -> tuple[CategoryRisk, ...]:
    """The largest categories, in order of name. Each has its own fit, so none leans on the rest."""
    counts = judged(risk.cell)
    if counts["category"].null_count() == counts.height:
        return ()
    groups = counts.group_by(pl.col("category").fill_null("(none)")).agg("behavior")
    largest = groups.sort(-pl.col("behavior").list.len().cast(int), "category").head(
        MOST_CATEGORIES
    )
    found = []
    for category, behaviors in largest.sort("category").iter_rows():
        part = replace(risk, cell=risk.cell.only(behaviors))
        point = part.points(part.curve, [n])[0]
        found.append(CategoryRisk(category, len(behaviors), n, point.asr, point.low, point.high))
    return tuple(found)


def most_fragile(risk: Risk) -> tuple[Fragile, ...]:
    """Broken behaviours, by the lower limit of their rate. An adaptive attack has no such rate."""
    broken = judged(risk.cell).filter(pl.col("successes") > 0)
    if risk.cell.design == "adaptive":
        return ()
    k, n, batch = (broken[name].to_numpy() for name in ("successes", "attempts", "batch"))
    batches = np.maximum(n / batch, k)
    per_batch = np.array([k / batches, *clopper_pearson(k, batches, risk.level)])
    rates = 1 - (1 - per_batch) ** (1 / batch)
    rows = broken.select("behavior", "category", "successes", "attempts")
    order = np.argsort(-rates[1], kind="stable")[:_MOST_FRAGILE].tolist()
    return tuple(
        Fragile(**rows.row(index, named=True), rate=Estimate(*rates[:, index].tolist()))
        for index in order
    )
