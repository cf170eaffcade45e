"""Draw each behaviour's rate, given its own evidence and a drawn distribution of rates."""

import numpy as np

from riskcurve.stats.forecast.families import LOGITS, STEP
from riskcurve.stats.types import Floats, Ints


def draw_nodes(masses: Floats, likelihood: Floats, size: int, rng: np.random.Generator) -> Ints:
    """Grid nodes for `size` behaviours with the same likelihood: one row per row of `masses`."""
    window, chances = _posterior(masses, likelihood)
    rows = np.arange(len(masses))[:, None]
    # Adding the row number makes all rows one sorted array, which one search can serve.
    steps = (chances.cumsum(axis=1) + rows).ravel()
    found = np.searchsorted(steps, rng.random((len(masses), size)) + rows)
    width = chances.shape[1]
    return np.asarray(window.start + (found - rows * width).clip(0, width - 1))


def tally(masses: Floats, likelihoods: Floats, weights: Ints, rng: np.random.Generator) -> Floats:
    """How many behaviours fall on each node, in each draw. The cost hardly depends on how many."""
    found = np.zeros_like(masses)
    starts = np.arange(len(masses))[:, None] * masses.shape[1]
    for likelihood, weight in zip(likelihoods, weights, strict=True):
        if weight > 60:
            window, chances = _posterior(masses, likelihood)
            found[:, window] += rng.multinomial(weight, chances)
        else:
            np.add.at(found.ravel(), starts + draw_nodes(masses, likelihood, weight, rng), 1.0)
    return found


def tally_logits(logits: Floats, weights: Ints) -> Floats:
    """The same for rates known more finely than the grid: each is split between two nodes."""
    position = ((logits - LOGITS[0]) / STEP).clip(0, len(LOGITS) - 1.001)
    node = position.astype(np.int64)
    index = (node + np.arange(len(logits))[:, None] * len(LOGITS)).ravel()
    upper = (position - node) * weights
    size = len(logits) * len(LOGITS)
    found = np.bincount(index, (weights - upper).ravel(), size)
    return np.asarray(
        (found + np.bincount(index + 1, upper.ravel(), size)).reshape(len(logits), -1)
    )


def _posterior(masses: Floats, likelihood: Floats) -> tuple[slice, Floats]:
    nodes = np.flatnonzero(likelihood > 1e-9)
    window = slice(nodes[0], nodes[-1] + 1)
    chances = masses[:, window] * likelihood[window]
    return window, chances / chances.sum(axis=1, keepdims=True)
