"""The two shapes with one row for each behaviour or trial: counts, and first successes."""

from dataclasses import replace

import polars as pl

from riskcurve.core.data import TRIAL_COLUMNS, UNSEEN, Cell, Shape
from riskcurve.core.errors import InputError
from riskcurve.inputs.attempts.cells import TALLIES, describe_cells, identities
from riskcurve.inputs.attempts.duplicates import check_unique
from riskcurve.inputs.attempts.unseen import unseen_columns
from riskcurve.inputs.options import Options
from riskcurve.tables.table import Table
from riskcurve.tables.verdicts import STATUS_WORDS, plain_word

_EXCLUDED = ("blocked", "error", "undecided")
_NEVER = ("never", "inf", "infinity", "∞")
_TOTAL = r"(?i)^(grand |sub-?)?(totals?|sum|all|overall|summe|gesamt):?$"


def count_cells(table: Table, options: Options, default: str) -> list[Cell]:
    """Cells from `behavior, successes, attempts`."""
    table = _without_totals(table)
    successes, attempts = _required(table, "successes", 0), _required(table, "attempts", 0)
    table.refuse(
        successes > attempts,
        "successes",
        "is more than the row's attempts. Check whether the two columns are swapped",
    )
    errors = "errors" if "errors" in table.headers and "error" not in table.headers else "error"
    others = [
        table.integers(errors if column == "error" else column, low=0).fill_null(0).alias(column)
        for column in _EXCLUDED
    ]
    table.refuse(others[0] > attempts - successes, "blocked", "is more than the failed attempts")
    batch = _batch(table)
    table.refuse(successes * batch > attempts, "batch", "times successes is more than attempts")
    figures = pl.DataFrame([successes, attempts, *others, batch])
    return _cells(table, figures, "counts", options, default)


def trial_cells(table: Table, options: Options, default: str) -> list[Cell]:
    """Cells from `behavior, first_success, budget`."""
    undeclared = table.text("design").is_null() & table.text("behavior").is_not_null()
    if options.design is None and undeclared.any():
        where = (
            table.name
            if undeclared.all()
            else f"{table.name}, row {table.rows.filter(undeclared)[0]}"
        )
        raise InputError(
            f"{where}: a table of first successes must declare its design. Add a design column, "
            "or give --design independent for fresh samples or --design adaptive for an attack "
            "that builds on earlier replies."
        )
    written = table.text("first_success")
    written = written.set(written.str.to_lowercase().is_in(_NEVER).fill_null(False), None)
    table = replace(table, data=table.data.with_columns(written))
    first, budget = table.integers("first_success"), _required(table, "budget", 1)
    table.refuse(first < 1, "first_success", "is below 1. Count from 1; leave it empty for never")
    table.refuse(first > budget, "first_success", "is past the budget. Leave it empty for never")
    figures = pl.DataFrame([first, budget, _batch(table)]).with_columns(
        successes=first.is_not_null().cast(pl.Int64),
        attempts=first.fill_null(budget),
        batch=pl.min_horizontal("batch", "first_success"),
        **dict.fromkeys(_EXCLUDED, 0),
    )
    return _cells(table, figures, "first_success", replace(options, stopping="early"), default)


def _cells(
    table: Table, figures: pl.DataFrame, shape: Shape, options: Options, default: str
) -> list[Cell]:
    table.refuse(
        table.parsed("status", lambda texts: {t: _has_no_verdict(t) for t in texts}, pl.Boolean),
        "status",
        "would leave the whole row's attempts counted as judged. Count only those that were, "
        "and remove the status; or give one row for each attempt",
    )
    keys = [column for column in ("source", "seed") if column in table.headers]
    unseen, foreign = unseen_columns(table, counted=UNSEEN)
    table = replace(table, notices=(*table.notices, *foreign.values()))
    rows = identities(table, options, default).hstack([*figures, *unseen, *map(table.text, keys)])
    check_unique(table, rows.select("cell", *keys, "behavior", table.rows))
    # Only a success says anything about its batch, and pooled ones must agree on its size.
    batch = pl.when(pl.col("successes") > 0).then("batch")
    shared = rows.select(batch.max().over("cell", "behavior")).to_series()
    table.refuse(
        rows.select(batch).to_series() != shared, "batch", "differs between this behaviour's rows"
    )
    own = TRIAL_COLUMNS if shape == "first_success" else [*keys, "behavior", "category", *TALLIES]
    parts = rows.select("cell", *(column for column in own if column in rows.columns))
    by_cell = parts.partition_by("cell", as_dict=True, include_key=False)
    described = describe_cells(
        table, rows.with_columns(batch=shared.fill_null(rows["batch"])), options
    )
    return [Cell(shape=shape, rows=by_cell[f["name"],].lazy(), **f) for f in described]


def _has_no_verdict(status: str) -> bool:
    return STATUS_WORDS.get(plain_word(status)) in ("error", "undecided")


def _required(table: Table, column: str, low: int) -> pl.Series:
    values = table.integers(column, low=low)
    table.refuse(values.is_null(), column, "has no number. Fill it in, or remove the row")
    return values


def _batch(table: Table) -> pl.Series:
    return table.integers("batch", low=1).fill_null(1)


def _without_totals(table: Table) -> Table:
    """A spreadsheet's last row may add up the others. It is known by its name and its sums."""
    last = table.filter(table.rows == table.rows[-1])
    if len(table) < 2 or not any(last.text(c).str.contains(_TOTAL).any() for c in last.columns):
        return table
    attempts = table.integers("attempts")
    return (
        table.filter(table.rows < table.rows[-1])
        if 2 * (attempts[-1] or 0) == attempts.sum()
        else table
    )
