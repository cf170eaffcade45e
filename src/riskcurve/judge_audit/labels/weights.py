"""How many replies each label stands for, from the chances that its sheet recorded."""

import numpy as np
import polars as pl

from riskcurve.core.display import count
from riskcurve.core.values import Notice
from riskcurve.sheets.columns import DRAW, RANDOM
from riskcurve.stats.judge.sampling import SheetDraw, draw_weights

_FEW_MISSING = 0.1  # of the earlier labels, such as those taken back since


def weighted(group: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """The replies of one target and attack with a `weight`; a label that earns none is dropped.

    `flagged` says whether any judge flags a reply, and some labels must have a `chance`.
    """
    labelled = group.drop_nulls("label")
    parts = labelled["draw"].str.extract_groups(DRAW).struct.unnest().cast(pl.Int64)
    size, before = parts["size"].to_numpy(), parts["before"].to_numpy()
    chances = labelled["chance"].to_numpy()
    drawn = ~np.isnan(chances * before)
    names = labelled["draw"].fill_null("").to_numpy()
    draws, missing = [], 0
    for name in np.unique(names[drawn]):
        own = drawn & (names == name)
        expected = int(before[own][0])
        earlier = drawn & (before < expected)
        if expected > earlier.sum():
            earlier |= ~drawn
        if expected - earlier.sum() > _FEW_MISSING * expected:
            missing = max(missing, expected - int(earlier.sum()))
        # The rows were in random order, so each had the same chance of being among those answered.
        answered = min(own.sum() / size[own][0], 1)
        draws.append(SheetDraw(np.where(own, chances * answered, 0), earlier))
    if (is_random := labelled["sample"].eq_missing(RANDOM).to_numpy()).any():
        draws.append(
            SheetDraw(is_random * is_random.sum() / group.height, np.zeros_like(is_random))
        )
    sizes = np.bincount(group["flagged"].to_numpy(), minlength=2)
    weights = draw_weights(draws, labelled["flagged"].to_numpy().astype(np.int64), sizes)
    found = labelled.select("item", weight=pl.Series(weights)).filter(pl.col("weight") > 0)
    group = group.join(found, "item", "left", maintain_order="left")
    group = group.with_columns(label=pl.when(pl.col("weight").is_not_null()).then("label"))
    message = (
        f"A sheet was drawn after {count(missing, 'label')} that are not given here, so it stands "
        "only for the other replies, and these figures are biased. Give the earlier sheets too."
    )
    return group, [Notice("earlier_labels_missing", message)] if missing else []
