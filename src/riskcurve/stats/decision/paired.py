"""Differences between two runs on the same behaviours."""

import numpy as np
from scipy.special import betaln, stdtrit

from riskcurve.stats.forecast.counts import distinct
from riskcurve.stats.types import Bools, Floats, Ints


def paired_margins(differences: Floats, step: Floats, level: float) -> tuple[Floats, Floats]:
    """How far below and above the mean of each column its interval reaches.

    This is a t interval with two behaviours added, which differ by `step` in each direction. It
    keeps a width when no behaviour differs, and with outcomes of 0 or 1 and a step of 1 it is
    nearly Bonett and Price's interval for paired proportions.
    """
    padded = np.vstack([differences, step, -step])
    size = len(padded)
    half = stdtrit(size - 2, (1 + level) / 2) * padded.std(axis=0, ddof=1) / np.sqrt(size)
    pull = differences.mean(axis=0) - padded.mean(axis=0)
    return np.maximum(half + pull, 0), np.maximum(half - pull, 0)


def changed(
    before: tuple[Ints, Ints], after: tuple[Ints, Ints], rate: float
) -> tuple[Bools, Bools]:
    """Which behaviours' (successes, attempts) rose, and which fell, by more than chance.

    Fisher's exact test of each, with Benjamini and Hochberg's bound on the share of false
    findings. If nothing changed, `rate` is then the most often that any is named.
    """
    (k0, n0), (k1, n1) = before, after
    rose = k1 / n1 > k0 / n0
    tables, _, entry = distinct(np.where(rose, [k1, n1, k0, n0], [k0, n0, k1, n1]))
    p_values = 2 * _fisher_tail(*tables.astype(float))[entry]
    ordered = np.sort(p_values)
    passing = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / len(ordered)]
    found = p_values <= passing.max(initial=-1)
    return found & rose, found & ~rose


def _fisher_tail(k: Floats, n: Floats, other_k: Floats, other_n: Floats) -> Floats:
    """The chance that the run with the higher share, k of n, gets at least k of all successes.

    It is `scipy.stats.hypergeom.sf`, whose import takes longer than a whole comparison.
    """

    def log_ways(size: Floats, chosen: Floats) -> Floats:
        return np.asarray(-betaln(chosen + 1, size - chosen + 1) - np.log1p(size))

    term = np.exp(log_ways(n, k) + log_ways(other_n, other_k) - log_ways(n + other_n, k + other_k))
    total = term
    while (term > 1e-12 * total).any():
        term = term * (n - k) * other_k / ((k + 1) * (other_n - other_k + 1))
        total, k, other_k = total + term, k + 1, other_k - 1
    return np.asarray(total)


def crossing(ns: Floats, difference: Floats) -> float:
    """The N at which `difference` first leaves the sign that it starts with, linear in log N."""
    after = int(np.argmax(difference * np.sign(difference[0]) <= 0))
    part = difference[after - 1] / (difference[after - 1] - difference[after])
    return float(ns[after - 1] * (ns[after] / ns[after - 1]) ** part)
