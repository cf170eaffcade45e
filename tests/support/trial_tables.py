"""Small runs for the tests of cost, compare and gate."""

import numpy as np
import polars as pl

import riskcurve


def trials(outcomes, *, design="adaptive", **columns):
    """Rows from one string per behaviour: 1 a success, 0 a failure, e, u or b another status."""
    statuses = {"e": "error", "u": "undecided", "b": "blocked"}
    rows = [
        {
            "behavior": f"b{index:03}",
            "attempt": step,
            "success": {"0": False, "1": True, "b": False}.get(mark),
            "status": statuses.get(mark, "ok"),
        }
        for index, marks in enumerate(outcomes)
        for step, mark in enumerate(marks, 1)
    ]
    values = {
        name: pl.Series(value) if isinstance(value, list) else pl.lit(value)
        for name, value in columns.items()
    }
    frame = pl.DataFrame(rows, schema_overrides={"success": pl.Boolean})
    return frame.with_columns(design=pl.lit(design), **values)


def sampled(rates, attempts, rng, **columns):
    """Independent attempts at known rates."""
    hits = rng.random((len(rates), attempts)) < np.asarray(rates)[:, None]
    marks = ["".join(row) for row in np.where(hits, "1", "0")]
    return trials(marks, design="independent", **columns)


def counts(successes, attempts, **columns):
    """A counts table."""
    names = [f"b{index:03}" for index in range(len(successes))]
    frame = pl.DataFrame({"behavior": names, "successes": successes})
    constants = {"attempts": attempts, **columns}
    return frame.with_columns(**{name: pl.lit(value) for name, value in constants.items()})


def cells_of(successes, attempts):
    """A cell for each row of counts. Reading them as one table is far quicker."""
    names = (f"{index:04}" for index in range(len(successes)))
    parts = (counts(row, attempts, cell=name) for row, name in zip(successes, names, strict=True))
    return riskcurve.read(pl.concat(parts)).cells


def true_risk(rates, n):
    return float(np.mean(1 - (1 - np.asarray(rates)) ** n))


def true_queries(rates, tau):
    """C@tau in queries, step by step from its definition."""
    held, spent = np.ones(len(rates)), 0.0
    while 1 - held.mean() < tau:
        spent += held.mean()
        held = held * (1 - np.asarray(rates))
    return spent


def codes(part):
    return {notice.code for notice in part.warnings}
