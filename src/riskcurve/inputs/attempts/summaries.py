"""Rows of a table of counts that add up other rows, as a spreadsheet's totals do."""

import polars as pl

from riskcurve.inputs.attempts.cautions import TOTAL
from riskcurve.tables.table import InputTable

_NAMES = ("cell", "target", "attack", "judge", "category", "seed", "source", "model")
_SUBTOTAL = r"(?i)^(sub-?)?totals?\b|\b(sub-?)?totals?:?$"


def without_totals(table: InputTable) -> InputTable:
    """Without the rows that are both named as a total and the sum of the rows that they cover."""
    is_named = pl.repeat(False, len(table), eager=True)
    for column in (c for c in table.columns if not table.data[c].dtype.is_numeric()):
        text = table.text(column)
        is_named |= (text.str.contains(TOTAL) | text.str.contains(_SUBTOTAL)).fill_null(False)
    if not is_named.any() or is_named.all():
        return table
    names = [column for column in _NAMES if column in table.headers]
    rows = pl.DataFrame([table.integers("attempts"), *map(table.text, names)])
    rows = rows.with_columns(named=is_named, below=is_named.cum_sum())
    others = pl.col("attempts").fill_null(0) * ~pl.col("named")
    above = pl.col("below") - pl.col("named")
    covered = [others.sum().over(keys) for keys in (*names, names or "below", "below")]
    covered += [others.sum(), others.sum().over(above)]
    adds_up = pl.any_horizontal(pl.col("attempts") == total for total in covered)
    # Among behaviours of equal attempts, one that is merely called "sum" equals its neighbour.
    is_larger = (pl.col("attempts") > others.filter(~pl.col("named")).min()) | (
        (~pl.col("named")).sum() == 1
    )
    is_total = rows.select(pl.col("named") & adds_up & is_larger).to_series()
    return table.filter(~is_total.fill_null(False))
