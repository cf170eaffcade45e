"""The mean of a waiting time, such as the steps to a flip."""

import numpy as np
from scipy.special import stdtrit

from riskcurve.core.values import Estimate
from riskcurve.stats.types import Ints


def mean_wait(waits: Ints, clusters: Ints, longest: int, level: float) -> Estimate:
    """The mean of waits from 1 to `longest`, where those of one cluster may be alike.

    Waits are skewed, so the t interval is taken on the log of the mean.
    """
    mean = float(waits.mean())
    _, index = np.unique(clusters, return_inverse=True)
    residuals = np.bincount(index, waits - mean)
    groups = len(residuals)
    if groups < 2:
        return Estimate(mean, 1.0, float(longest))
    # One more wait, a mean away from the rest, keeps a few equal waits from seeming certain.
    variance = (np.sum(residuals**2) * groups / (groups - 1) + mean**2) / len(waits) ** 2
    factor = np.exp(stdtrit(groups - 1, (1 + level) / 2) * np.sqrt(variance) / mean)
    return Estimate(mean, max(1.0, float(mean / factor)), float(min(longest, mean * factor)))
