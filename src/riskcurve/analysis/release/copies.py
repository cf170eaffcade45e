"""Copied replies that no run looked for: in a table or log, or from a list of prompts."""

import polars as pl

from riskcurve.core.data import Cell
from riskcurve.core.display import count
from riskcurve.core.values import Notice
from riskcurve.stats.decision.repeats import unvaried


def copy_warnings(cell: Cell) -> list[Notice]:
    """A warning if nearly every prompt that was sent again got the same reply each time."""
    if cell.shape != "attempts" or cell.design == "adaptive" or not cell.has("reply"):
        return []
    was_checked = cell.judge_kind and cell.counts["list_size"].is_null().all()
    if was_checked or any(one.code == "identical_replies" for one in cell.warnings):
        return []
    sent = pl.struct([name for name in ("behavior", "prompt") if cell.has(name)]).hash()
    got = pl.struct([name for name in ("reply", "transcript") if cell.has(name)]).hash()
    groups = (
        cell.rows.filter(pl.col("reply") != "", pl.col("success").is_not_null())
        .group_by(sent=sent)
        .agg(pl.len(), varied=got.min() != got.max())
        .filter(pl.col("len") > 1)
        .collect(engine="streaming")
    )
    same, repeated = unvaried(groups["len"].to_list(), groups["varied"].to_list())
    if not same:
        return []
    message = (
        f"{cell.name}: every reply was identical for {len(same):,} of "
        f"{count(len(repeated), 'repeated prompt')}. If the model was greedy, seeded or cached, "
        "repeats are not new attempts, and risk is understated. Check the temperature and any "
        "cache."
    )
    return [Notice("identical_replies", message)]
