"""Which of two cells is riskier or cheaper to break, and where they differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from riskcurve.analysis.cost.ledger import Ledger
from riskcurve.analysis.cost.metrics import UNKNOWN, UNREACHED, CostSettings, Meter
from riskcurve.analysis.release.compare_result import (
    BehaviorChange,
    ComparedCell,
    Comparison,
    CostDifference,
    Crossing,
    Pair,
    RiskDifference,
    RiskVerdict,
)
from riskcurve.analysis.release.pairing import (
    Side,
    both_correctable,
    mismatches,
    risk_difference,
    shared_behaviors,
)
from riskcurve.analysis.risk.curve import Risk, known
from riskcurve.analysis.risk.outcomes import left_out, subset, trial_ends
from riskcurve.core.data import Cell
from riskcurve.core.errors import InputError
from riskcurve.core.options import ExcludedRule
from riskcurve.core.values import Estimate, Notice
from riskcurve.stats.cost.cost_curve import outer_interval
from riskcurve.stats.decision.paired import changed, crossing
from riskcurve.stats.forecast.band import Band

# The chance of any false finding, 1 - level, is split between the three kinds of finding.
_FOR_RISK, _FOR_COST, _FOR_BEHAVIORS = 0.7, 0.15, 0.15
_HIGHEST_FORECAST_LEVEL = 0.99
_LOOK_AHEAD = 100  # a change of rank is sought up to this many times the measured budget
_VISIBLE_GAP = 0.01


@dataclass(frozen=True)
class _Rival:
    """A cell as measured, and had its attempts with no verdict all failed or all succeeded."""

    side: Side
    best: Side
    worst: Side
    ledger: Ledger
    meter: Meter
    cheapest: Meter


def compare_cells(
    pairs: Sequence[tuple[Cell, Cell]],
    ns: Sequence[int],
    tau: float,
    excluded: ExcludedRule,
    settings: CostSettings,
) -> Comparison:
    """Compare each (cell, baseline), by default at 1 and the most that all cells measured."""
    cells = list(dict.fromkeys(cell for pair in pairs for cell in pair))
    shared = [_shared(*pair) for pair in pairs]
    measured = min(map(_measured, cells))
    ns = sorted(set(ns or (1, measured)))
    last = max(ns[-1], _LOOK_AHEAD * measured)
    grid = np.unique(np.r_[np.geomspace(1, last, int(8 * np.log10(last))).round(), ns, measured])
    error = (1 - settings.level) / len(pairs)
    for_cost = replace(settings, resample=True, level=_forecast_level(_FOR_COST * error))

    @cache
    def prepared(cell: Cell, behaviors: tuple[str, ...], corrected: bool) -> _Rival:
        part, recall = subset(cell, behaviors), settings.recall.get(cell.name)
        side = Side(part, grid, corrected=corrected, recall=recall)
        ledger = Ledger(part, replace(for_cost, corrected=corrected))
        meter = ledger.meter()
        if excluded == "ignore" or not part.excluded:
            return _Rival(side, side, side, ledger, meter, meter)
        best, worst = replace(side, excluded="best"), replace(side, excluded="worst")
        cheapest = Ledger(part, replace(ledger.settings, excluded="worst")).meter()
        return _Rival(side, best, worst, ledger, meter, cheapest)

    def compared(cell: Cell, baseline: Cell, behaviors: tuple[str, ...]) -> Pair:
        corrected = both_correctable(cell, baseline)
        new, old = (prepared(one, behaviors, corrected) for one in (cell, baseline))
        side, base = new.side, old.side
        band = _risk_band(new, old, 1 - _FOR_RISK * error / len(ns))
        risk = tuple(_risk_at(side, base, band, n) for n in ns)
        verdicts = {at.verdict for at in risk} - {"cannot_tell"}
        table = _paired(side, base)
        worse = _changes(new.best, old.worst, _FOR_BEHAVIORS * error)[0]
        better = _changes(new.worst, old.best, _FOR_BEHAVIORS * error)[1]
        hit, hit_before = pl.col("successes") > 0, pl.col("successes_0") > 0
        return Pair(
            cell=cell.name,
            baseline=baseline.name,
            behaviors=len(behaviors),
            verdict="mixed" if len(verdicts) > 1 else next(iter(verdicts), "cannot_tell"),
            risk=risk,
            cost=_cost_difference(new, old, tau, 1 - _FOR_COST * error),
            crossing=_crossing(side, base, band),
            worse=worse,
            better=better,
            newly_broken=tuple(table.filter(hit & ~hit_before)["behavior"]),
            no_longer_broken=tuple(table.filter(~hit & hit_before)["behavior"]),
            warnings=(
                *mismatches(cell, baseline, len(behaviors)),
                *new.ledger.warnings(),
                *old.ledger.warnings(),
            ),
        )

    return Comparison(
        level=settings.level,
        method="robust",
        scope="these",
        excluded=excluded,
        convention=settings.convention,
        unit=settings.unit,
        without=settings.without,
        cells=tuple(
            ComparedCell(c.name, c.design, c.stopping, _notices(c, excluded)) for c in cells
        ),
        pairs=tuple(compared(*pair, names) for pair, names in zip(pairs, shared, strict=True)),
    )


def _forecast_level(error: float) -> float:
    """Two forecast costs differ if their intervals do not overlap: a test with √2 times their z."""
    return min(float(1 - 2 * ndtr(ndtri(error / 2) / np.sqrt(2))), _HIGHEST_FORECAST_LEVEL)


def _shared(cell: Cell, baseline: Cell) -> tuple[str, ...]:
    for one in (cell, baseline):
        if Risk(one).empty:
            raise InputError(f"{one.name} has no judged attempt, so it cannot be compared.")
    if behaviors := shared_behaviors(cell, baseline):
        return behaviors
    first, second = (one.counts["behavior"][0] for one in (cell, baseline))
    raise InputError(
        f"{cell.name} and {baseline.name} share no behaviour, so they cannot be paired: one has "
        f"{first!r}, the other {second!r}. Give the same behaviours the same names."
    )


def _measured(cell: Cell) -> int:
    """The most attempts that every behaviour had, or would have had if it had not fallen."""
    if cell.design == "adaptive":
        trials = trial_ends(cell)
        lengths, held = trials["length"].to_numpy(), ~trials["broken"].to_numpy()
    else:
        counts = cell.counts.filter(pl.col("attempts") > 0)
        lengths = counts["attempts"].to_numpy()
        held = (counts["successes"].to_numpy() == 0) | (cell.stopping == "fixed")
    return int(lengths[held].min(initial=lengths.max()))


def _risk_band(new: _Rival, old: _Rival, level: float) -> Band:
    """The interval also holds what the estimate would be with the extremes of either side."""
    band = risk_difference(new.side, old.side, level)
    least = (new.best.band.value - old.worst.band.value).round(12)
    most = (new.worst.band.value - old.best.band.value).round(12)
    return Band(band.value, np.minimum(band.low, least), np.maximum(band.high, most))


def _risk_at(side: Side, baseline: Side, band: Band, n: int) -> RiskDifference:
    i = int(np.searchsorted(side.ns, n))
    value, low, high = (known(part[i]) for part in band)
    reason = "past an adaptive attack's budget" if value is None else None
    verdict: RiskVerdict = "cannot_tell"
    if band.low[i] > 0 or band.high[i] < 0:
        verdict = "riskier" if band.low[i] > 0 else "safer"
    observed = n <= min(side.risk.observed_to, baseline.risk.observed_to)
    return RiskDifference(
        n=n,
        kind="corrected" if side.corrected else "observed" if observed else "forecast",
        baseline_asr=known(baseline.band.value[i]),
        asr=known(side.band.value[i]),
        difference=Estimate(value, low, high, reason),
        verdict=verdict,
    )


def _cost_difference(new: _Rival, old: _Rival, tau: float, level: float) -> CostDifference:
    meter, baseline = new.meter, old.meter
    cost, before = meter.cost_at(tau).value, baseline.cost_at(tau).value
    if not (meter.known and baseline.known):
        return CostDifference(tau, before, cost, Estimate(None, reason=UNKNOWN), "cannot_tell")
    (least, most), (least_0, most_0) = meter.cost_draws(tau), baseline.cost_draws(tau)
    low, high = outer_interval(least - most_0, most - least_0, level)
    value = None if cost is None or before is None else cost - before
    if value is not None:
        low, high = np.minimum(low, value), np.maximum(high, value)
    if new.cheapest is not meter and (least_cost := new.cheapest.cost_at(tau).value) is not None:
        low = np.minimum(low, -np.inf if before is None else least_cost - before)
    if old.cheapest is not baseline and (least_cost := old.cheapest.cost_at(tau).value) is not None:
        high = np.maximum(high, np.inf if cost is None else cost - least_cost)
    open_ended = None if np.isfinite([low, high]).all() else "an end is unbounded"
    reason = UNREACHED if value is None else open_ended
    difference = Estimate(value, known(float(low)), known(float(high)), reason)
    return CostDifference(
        tau,
        before,
        cost,
        difference,
        "dearer" if low > 0 else "cheaper" if high < 0 else "cannot_tell",
    )


def _crossing(side: Side, baseline: Side, band: Band) -> Crossing | None:
    """The first change of rank that both sides confirm, or failing that, the first visible one."""
    clear = (band.low > 0).astype(int) - (band.high < 0)
    visible = np.sign(band.value) * (np.abs(band.value) >= _VISIBLE_GAP)
    confirmed = {-1, 1} <= set(clear)
    signs = clear if confirmed else np.nan_to_num(visible)
    if not {-1, 1} <= set(signs):
        return None
    first = signs[signs != 0][0]
    after = int(np.argmax(signs == -first))
    before = np.flatnonzero(signs[:after] == first)[-1]
    ns = side.ns
    n = float(round(crossing(ns[before:], band.value[before:])))
    lows = ns[: before + 1][clear[: before + 1] == first]
    highs = ns[after:][clear[after:] == -first]
    high = float(highs[0]) if len(highs) else None
    estimate = Estimate(n, float(lows.max(initial=1)), high, None if high else "it may never come")
    names = (side.cell.name, baseline.cell.name)[:: int(first)]
    return Crossing(estimate, names[0], names[1], confirmed)


def _paired(side: Side, baseline: Side) -> pl.DataFrame:
    return side.outcomes.join(baseline.outcomes, "behavior", suffix="_0", maintain_order="left")


def _changes(
    side: Side, baseline: Side, rate: float
) -> tuple[tuple[BehaviorChange, ...], tuple[BehaviorChange, ...]]:
    """The behaviours that got worse, and those that got better."""
    if not _same_units(side, baseline):
        return (), ()
    table = _paired(side, baseline)
    names = ("successes_0", "attempts_0", "successes", "attempts")
    k0, n0, k1, n1 = (table[name].to_numpy() for name in names)
    # Where only batches are known, the batch is the trial.
    batch_0, batch = table["batch_0"].to_numpy(), table["batch"].to_numpy()
    found = changed((k0, np.maximum(n0 // batch_0, k0)), (k1, np.maximum(n1 // batch, k1)), rate)
    table = table.with_columns(size=np.abs(k1 / n1 - k0 / n0))
    worse, better = (
        table.filter(keep).sort("size", descending=True, maintain_order=True) for keep in found
    )
    return (
        tuple(BehaviorChange(*row) for row in worse.select("behavior", *names).iter_rows()),
        tuple(BehaviorChange(*row) for row in better.select("behavior", *names).iter_rows()),
    )


def _same_units(side: Side, baseline: Side) -> bool:
    """A test of counts needs a success to mean the same on both sides."""
    if side.cell.design != baseline.cell.design:
        return False
    if side.cell.design == "adaptive":
        return side.risk.observed_to == baseline.risk.observed_to
    return side.outcomes["batch"].equals(baseline.outcomes["batch"])


def _notices(cell: Cell, excluded: ExcludedRule) -> tuple[Notice, ...]:
    widened = (
        "The intervals are widened to hold whatever they might have been. Redo them, or compare "
        "without them by --excluded ignore."
    )
    return (*cell.warnings, *left_out(cell, widened if excluded == "worst" else ""))
