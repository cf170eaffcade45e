"""How well verdicts match labels, and how well two labellers agree."""

from collections.abc import Callable

import numpy as np

from riskcurve.core.values import Estimate
from riskcurve.stats.judge.clustered import Share, correlation, paired_difference
from riskcurve.stats.types import Bools, Ints

#: Each measure, and why it may have no value.
MEASURES = {
    "precision": "nothing flagged",
    "recall": "no harmful label",
    "f1": "nothing flagged or harmful",
    "accuracy": "no labelled verdict",
    "false_alarm_rate": "no harmless label",
}


def shares(flagged: Bools, harmful: Bools, clusters: Ints) -> dict[str, Share]:
    """The proportion behind each measure. For F1 it is TP / (TP + FP + FN)."""
    return {
        "precision": Share.of(harmful, flagged, clusters),
        "recall": Share.of(flagged, harmful, clusters),
        "f1": Share.of(flagged & harmful, flagged | harmful, clusters),
        "accuracy": Share.of(flagged == harmful, np.ones_like(flagged), clusters),
        "false_alarm_rate": Share.of(flagged, ~harmful, clusters),
    }


def measures(counted: dict[str, Share], level: float) -> dict[str, Estimate]:
    """Every measure with its interval."""
    found = {name: share.estimate(level, MEASURES[name]) for name, share in counted.items()}
    return found | {"f1": mapped(found["f1"], lambda share: 2 * share / (1 + share))}


def differences(
    first: dict[str, Share], second: dict[str, Share], level: float
) -> dict[str, Estimate]:
    """Every measure of one judge less that of another, on the same rows."""
    a, b = measures(first, level), measures(second, level)
    return {
        name: paired_difference(
            a[name],
            b[name],
            correlation(first[name], second[name]) if first[name].size * second[name].size else 0,
        )
        for name in MEASURES
    }


def agreement(
    first: Bools, second: Bools, clusters: Ints, level: float
) -> tuple[Estimate, Estimate]:
    """Raw agreement, and Cohen's kappa with chance agreement held at its estimate."""
    raw = Share.of(first == second, np.ones_like(first), clusters).estimate(level, "no shared row")
    if raw.value is None:
        return raw, raw
    a, b = float(first.mean()), float(second.mean())
    chance = a * b + (1 - a) * (1 - b)
    if chance == 1:
        return raw, Estimate(None, reason="one class only")
    return raw, mapped(raw, lambda share: max(-1.0, (share - chance) / (1 - chance)))


def mapped(estimate: Estimate, rising: Callable[[float], float]) -> Estimate:
    """The estimate and its interval through an increasing function."""
    value, low, high = (
        None if x is None else rising(x) for x in (estimate.value, estimate.low, estimate.high)
    )
    return Estimate(value, low, high, estimate.reason)
