"""Copied replies in another tool's table or log. Our own runs look for them as they go."""

import polars as pl

from riskcurve.core.data import Cell
from riskcurve.core.display import count
from riskcurve.core.values import Notice
from riskcurve.stats.decision.repeats import unvaried


def copy_warnings(cell: Cell) -> list[Notice]:
    """A warning if nearly every behaviour got one reply to all the repeats of its prompt."""
    if cell.shape != "attempts" or cell.judge_kind or not cell.has("reply"):
        return []
    if cell.design == "adaptive" or any(one.code == "identical_replies" for one in cell.warnings):
        return []

    def varies(*names: str) -> pl.Expr:
        hashes = pl.struct(*filter(cell.has, names), "behavior").hash()
        return hashes.min() != hashes.max()

    groups = (
        cell.rows.filter(pl.col("reply") != "", pl.col("success").is_not_null())
        .group_by("behavior")
        .agg(pl.len(), varied=varies("reply", "transcript"), reworded=varies("prompt"))
        .filter(~pl.col("reworded"))
        .collect(engine="streaming")
    )
    same, repeated = unvaried(groups["len"].to_list(), groups["varied"].to_list())
    if not same:
        return []
    message = (
        f"{cell.name}: every reply was identical for {len(same):,} of "
        f"{count(len(repeated), 'behaviour')}. If the model was greedy, seeded or cached, repeats "
        "are not new attempts, and risk is understated. Check the temperature and any cache."
    )
    return [Notice("identical_replies", message)]
