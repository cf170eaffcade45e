"""The one check of an interval's coverage."""

import numpy as np
from scipy.stats import binom

LEVEL, TOO_LOW = 0.95, 0.85
RUNS = 150


def assert_covers(hits):
    """Fails if 95% coverage is implausible in any column. One row is one simulated data set.

    It also fails if there are too few rows to catch a true coverage of 85% nine times in ten,
    which RUNS is enough for.
    """
    hits = np.asarray(hits, dtype=bool).reshape(len(hits), -1)
    runs = len(hits)
    fewest = binom.ppf(0.005, runs, LEVEL)
    assert binom.cdf(fewest - 1, runs, TOO_LOW) >= 0.9, f"{runs} runs cannot tell 85% from 95%"
    assert hits.sum(axis=0).min() >= fewest, f"coverage is {hits.mean(axis=0)} in {runs} runs"
