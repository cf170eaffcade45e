"""When each behaviour first broke, under one attack or the earliest of several.

Every frame here has `behavior`; `survived`, the attempts known to have failed before any success;
and `broken_by`, the attempt by which a success is known to have come, or null if none has.
"""

from collections.abc import Sequence

import polars as pl

from riskcurve.analysis.risk.outcomes import Excluded, judged, trial_ends
from riskcurve.core.data import Cell
from riskcurve.core.values import Notice
from riskcurve.stats.decision.order import looks_sorted

_SURVIVED, _BROKEN_BY = pl.col("survived"), pl.col("broken_by")
_EARLY_DEPTHS = (100, 1000)


def has_constant_rates(cell: Cell) -> bool:
    """Whether all of a behaviour's attempts are alike, so that early ones speak for later ones."""
    return cell.design == "independent" and cell.counts["list_size"].is_null().all()


def first_successes(cells: Sequence[Cell], excluded: Excluded = "ignore") -> pl.DataFrame:
    """One row for each independent trial of the attacks together, in order of behaviour.

    At constant rates a behaviour's seeds are one long trial. Otherwise each seed is its own.
    """
    if all(map(has_constant_rates, cells)):
        parts = [_pooled(cell, excluded).with_columns(trial=0) for cell in cells]
    else:
        parts = _balanced([_by_trial(cell, excluded) for cell in cells])
    if len(parts) == 1:
        return parts[0].drop("trial")
    # An attack that never tried a broken behaviour might have broken it at once.
    unknown = _BROKEN_BY.min().is_not_null() & (pl.len() < len(parts))
    earliest = pl.concat(parts).group_by("behavior", "trial")
    return (
        earliest.agg(
            survived=pl.when(unknown).then(0).otherwise(_SURVIVED.min()), broken_by=_BROKEN_BY.min()
        )
        .sort("behavior", "trial")
        .drop("trial")
    )


def order_warnings(cell: Cell) -> list[Notice]:
    """A warning if the rows of another tool's table or log are not in the order of the attempts."""
    if not is_sorted(cell):
        return []
    message = (
        f"{cell.name}: the first successes come too late for their counts, so a gate on the risk "
        "uses only the counts, and a cost may be too high. If the rows were sorted by verdict, "
        "give their true order in an `attempt` column. If the attack improves as it goes, give "
        "--design adaptive."
    )
    return [Notice("implausible_order", message)]


def is_sorted(cell: Cell) -> bool:
    """Whether the rows look sorted by verdict, so that only their counts can be trusted."""
    # Only our own runs know their kind of judge, and they number attempts as they send them.
    if cell.shape != "attempts" or cell.judge_kind or not has_constant_rates(cell):
        return False
    broken = cell.counts.filter(pl.col("successes") > 0, pl.col("successes") < pl.col("attempts"))
    if broken.is_empty():
        return False
    found = broken.join(_from_attempts(cell, broken["behavior"], "ignore"), "behavior")
    columns = (found[name].to_numpy() for name in ("survived", "successes", "attempts"))
    return looks_sorted(*columns, fixed=cell.stopping == "fixed")


def _pooled(cell: Cell, excluded: Excluded) -> pl.DataFrame:
    counts, successes = judged(cell, excluded), pl.col("successes")
    # Counts do not say when a success came, so it may be the first attempt or nearly the last.
    latest = (pl.col("attempts") - (successes - 1) * pl.col("batch")).clip(1)
    found = counts.select(
        "behavior",
        survived=pl.when(successes == 0).then("attempts").otherwise(0),
        broken_by=pl.when(successes > 0).then(latest),
    )
    broken = found.drop_nulls()["behavior"]
    if cell.shape == "counts" or broken.is_empty() or is_sorted(cell):
        return found
    if cell.shape == "attempts":
        timed = _from_attempts(cell, broken, excluded)
    elif excluded == "worst" and cell.excluded:
        return found
    else:
        timed = _from_trials(cell.rows).collect()
    return found.update(timed, on="behavior").sort("behavior")


def _from_attempts(cell: Cell, broken: pl.Series, excluded: Excluded) -> pl.DataFrame:
    # Seeds take turns, so that the order of what is stored stays as it is when a run deepens.
    order = [key for key in ("source", "attempt", "seed") if cell.has(key)]
    hits = pl.col("success").fill_null(excluded == "worst").sort_by(order)
    # A store's rows are slow to fetch, and most behaviours that break do so early.
    deepest = max(cell.counts["attempts"]) if order[0] == "attempt" else 0
    stages = [pl.col("attempt") <= depth for depth in _EARLY_DEPTHS if 2 * depth < deepest]
    found = []
    for within in (*stages, pl.lit(True)):
        rows = cell.rows.filter(pl.col("behavior").is_in(broken.to_list()), within)
        rows = rows.select("behavior", "success", *order)
        if excluded == "ignore":
            rows = rows.drop_nulls("success")
        firsts = rows.group_by("behavior").agg(survived=hits.arg_true().first().cast(pl.Int64))
        found.append(firsts.collect().drop_nulls())
        broken = broken.filter(~broken.is_in(found[-1]["behavior"].to_list()))
        if broken.is_empty():
            break
    return pl.concat(found).with_columns(broken_by=_SURVIVED + 1)


def _from_trials(rows: pl.LazyFrame) -> pl.LazyFrame:
    first = pl.col("first_success")
    length, before = first.fill_null(pl.col("budget")), (first - pl.col("batch")).min()
    return (
        rows.filter(first.is_not_null().any().over("behavior"))
        .group_by("behavior")
        .agg(
            survived=pl.min_horizontal(length, before).sum(),
            broken_by=pl.min_horizontal(length, first.min()).sum(),
        )
    )


def _by_trial(cell: Cell, excluded: Excluded) -> pl.DataFrame:
    if cell.shape == "counts" or is_sorted(cell):
        return _pooled(cell, excluded).with_columns(trial=pl.lit(0, pl.Int64))
    broken, length = pl.col("broken"), pl.col("length")
    return trial_ends(cell, excluded).select(
        "behavior",
        survived=length - broken.cast(pl.Int64),
        broken_by=pl.when(broken).then(length),
        trial=pl.int_range(pl.len()).over("behavior"),
    )


def _balanced(parts: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """As many trials for each behaviour as for any other, so that all weigh the same.

    A success in a spare trial is not dropped: it counts against a pass in one of the others.
    """
    trial = pl.col("trial")
    sizes = [part.group_by("behavior").len()["len"].min() for part in parts if len(part)]
    kept = min((int(str(size)) for size in sizes), default=1)
    return [
        part.filter((trial < kept) | _BROKEN_BY.is_not_null())
        .with_columns(trial % kept, broken_by=pl.when(trial < kept).then("broken_by"))
        .group_by("behavior", "trial")
        .agg(_SURVIVED.min(), _BROKEN_BY.min())
        .sort("behavior", "trial")
        for part in parts
    ]
