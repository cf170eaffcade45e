"""Pick the attempts whose labels would improve the corrected forecast most."""

import numpy as np
import polars as pl

from riskcurve.analysis.risk.curve import Risk
from riskcurve.analysis.risk.outcomes import judged
from riskcurve.core.data import KEY
from riskcurve.core.errors import InputError
from riskcurve.stats.judge.label_value import flagged_gains, miss_chances

_LIKELY_MISSES = 0.09  # of a sheet: unflagged attempts where a miss is likely, to learn the recall
_ANYWHERE = 0.03  # of a sheet: any unflagged attempts, in case the judge is blind to a behaviour
_TEXT = ("request", "context", "prompt", "reply")


def pick(risk: Risk, size: int, n: int) -> pl.DataFrame:
    """At most `size` unlabelled attempts, shuffled so that their order tells a labeller nothing.

    The choice looks only at verdicts and earlier labels, which keeps the joint likelihood valid.
    """
    cell = risk.cell
    if cell.shape != "attempts":
        raise InputError(f"{cell.name} holds no single attempts to label: give an attempts table.")
    keys = [key for key in KEY if cell.has(key)]
    judge_saw = pl.col("status") == "ok"
    rows = cell.rows.filter(judge_saw).select(*keys, "success").collect().sort(keys)
    if cell.labels is not None:
        rows = rows.join(cell.labels, on=keys, how="anti", nulls_equal=True, maintain_order="left")
    rng = np.random.default_rng(rows.height)
    order = _in_order_of_worth(risk, rows[rng.permutation(rows.height)], size, n, rng)
    chosen = order.head(size).select(keys)
    text = cell.rows.select(*keys, *filter(cell.has, _TEXT))
    picked = text.join(chosen.lazy(), on=keys, how="semi", nulls_equal=True).collect().sort(keys)
    return picked[rng.permutation(picked.height)].select(pl.lit(cell.name).alias("cell"), pl.all())


def _in_order_of_worth(
    risk: Risk, rows: pl.DataFrame, size: int, n: int, rng: np.random.Generator
) -> pl.DataFrame:
    names = judged(risk.cell)["behavior"]
    rows = rows.with_columns(
        index=pl.col("behavior").replace_strict(names, range(len(names)), return_dtype=pl.Int64),
        rank=pl.int_range(pl.len()).over("behavior", "success"),
    )
    flagged, passed = rows.filter("success"), rows.filter(~pl.col("success"))
    gains, rank = flagged_gains(risk.joint, n), flagged["rank"].to_numpy()
    worth = gains[flagged["index"].to_numpy(), rank.clip(max=gains.shape[1] - 1)]
    flagged = flagged[np.argsort(-worth / np.maximum(rank + 2 - gains.shape[1], 1), kind="stable")]

    anywhere = round(size * _ANYWHERE)
    unflagged = anywhere + max(round(size * _LIKELY_MISSES), size > 1)
    # Sorting by exponential draws over weights samples without replacement, by those weights.
    weights = miss_chances(risk.joint)[passed["index"].to_numpy()] ** 2 + 1e-300
    turn = np.log(rng.exponential(size=passed.height)) - np.log(weights)
    turn[:anywhere] = -np.inf
    passed = passed[np.argsort(turn, kind="stable")]
    return pl.concat([passed[:unflagged], flagged, passed[unflagged:]])
