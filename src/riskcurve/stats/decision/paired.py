"""Differences between two runs on the same behaviours."""

import numpy as np
from scipy.special import stdtrit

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
    from scipy.stats import false_discovery_control, hypergeom  # slow to import

    (k0, n0), (k1, n1) = before, after
    tables, index = np.unique(np.array([k1, n0 + n1, k0 + k1, n1]), axis=1, return_inverse=True)
    rose = hypergeom.sf(tables[0] - 1, *tables[1:])[index.ravel()]
    fell = hypergeom.cdf(*tables)[index.ravel()]
    found = false_discovery_control(np.minimum(2 * np.minimum(rose, fell), 1)) <= rate
    return found & (rose < fell), found & (fell < rose)


def crossing(ns: Floats, difference: Floats) -> float:
    """The N at which `difference` first leaves the sign that it starts with, linear in log N."""
    after = int(np.argmax(difference * np.sign(difference[0]) <= 0))
    part = difference[after - 1] / (difference[after - 1] - difference[after])
    return float(ns[after - 1] * (ns[after] / ns[after - 1]) ** part)
