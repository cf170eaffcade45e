"""What is observed when a list of prompts is sent again and again.

A pass is as many attempts in a row as the list has prompts. If each prompt is sent once a pass,
attempts are not independent: one prompt that always works is sure to be found in the first pass.
But the attempts of a pass could have come in any order, and so could the passes. That also holds
if prompts are drawn with replacement, so one estimate is unbiased for both.
"""

from dataclasses import dataclass

import numpy as np

from riskcurve.core.options import Scope
from riskcurve.stats.forecast.band import Band, Curve
from riskcurve.stats.forecast.counts import Counts
from riskcurve.stats.forecast.observed import all_fail
from riskcurve.stats.proportion import clopper_pearson
from riskcurve.stats.types import Floats, Ints


@dataclass(frozen=True)
class Passes:
    """One entry for each distinct outcome of a behaviour's whole passes."""

    behavior: Ints  # numbered from 0
    length: Ints  # attempts in a pass, with or without a verdict
    successes: Ints
    failures: Ints
    weight: Ints  # how many passes had this outcome
    behaviors: int

    def broken(self, ns: Floats) -> Floats:
        """Behaviours by `ns`: the chance of a success within N attempts, as far as passes go.

        An attacker's N attempts fail if some whole passes do, and then the start of one more.
        """
        clean = self.successes == 0
        total, clean_total = (
            np.bincount(self.behavior, weight)[self.behavior]
            for weight in (self.weight, self.weight * clean)
        )
        length, others_clean = self.length[:, None], clean_total - clean
        whole = np.minimum((ns - 1) // length, total[:, None] - 1)
        held = all_fail(total - 1 - others_clean, others_clean, whole)
        held *= all_fail(self.successes, self.failures, ns - whole * length)
        found = np.zeros((self.behaviors, len(ns)))
        np.add.at(found, self.behavior, (1 - held) * (self.weight / total)[:, None])
        return found

    def repeats(self, ns: Floats) -> Floats:
        """How many separate runs of N attempts the passes of every behaviour hold."""
        total = np.bincount(self.behavior, self.weight)[self.behavior, None]
        length = self.length[:, None]
        runs = np.where(ns <= length, total * (length // ns), total // np.ceil(ns / length))
        return np.asarray(runs.min(axis=0).clip(1)) if len(runs) else np.ones(len(ns))


def allowing_for_passes(curve: Curve, passes: Passes, level: float, scope: Scope) -> Curve:
    """Passes vary more than the model of rates expects, so the upper limit is also a binomial's."""

    def widened(ns: Floats) -> Band:
        value, low, high = curve(ns)
        units = passes.behaviors * (passes.repeats(ns) if scope == "these" else 1)
        return Band(value, low, np.maximum(high, clopper_pearson(value * units, units, level)[1]))

    return widened


def allowing_any_order(curve: Curve, counts: Counts, fixed: bool) -> Curve:
    """For counts, which hide the passes: the upper limit allows that successes came first."""
    rates = counts.successes / counts.attempts if fixed else counts.successes

    def widened(ns: Floats) -> Band:
        value, low, high = curve(ns)
        most = counts.weight @ np.outer(rates, ns).clip(max=1) / counts.behaviors
        return Band(value, low, np.minimum(high + (most - value).clip(0), 1))

    return widened
