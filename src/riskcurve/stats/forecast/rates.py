"""Draw each behaviour's rate, given its own evidence and a drawn distribution of rates."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from riskcurve.stats.forecast.families import LOGITS, STEP, Singles, single
from riskcurve.stats.types import Floats, Ints

_NEGLIGIBLE = 1e-9  # a likelihood this far below its peak
_MOST_DRAWN_SINGLY = 60  # behaviours with one likelihood; for more, a multinomial is quicker
_AT_ONCE = 16  # behaviours, so that their comparisons stay in the processor's cache
_RUNNING_SUM = np.tri(len(LOGITS), dtype=np.float32)


def draw_nodes(
    masses: Floats, likelihoods: Floats, weights: Ints, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """A grid node for each behaviour: a row for each row of `masses`, and columns by entry."""
    by_node, found = single(masses.T), []
    for window, scaled, weight in zip(
        _windows(likelihoods), single(likelihoods), weights, strict=True
    ):
        for above in _lies_above(by_node[window], scaled[window], weight, rng):
            found.append(window.start + above.sum(axis=1, dtype=np.uint8))
    return np.vstack(found).T


def tally(masses: Floats, likelihoods: Floats, weights: Ints, rng: np.random.Generator) -> Floats:
    """How many behaviours fall on each node, in each draw. The cost hardly depends on how many."""
    by_node, scaled = single(masses.T), single(likelihoods)
    # Row j counts the behaviours at node j or higher, so differences give the tally.
    # The narrowest integers that hold the count are the quickest to add.
    at_least = np.zeros((len(LOGITS) + 1, len(masses)), dtype=np.min_scalar_type(weights.sum()))
    starts = np.zeros(len(at_least), dtype=np.int64)
    for entry, (window, weight) in enumerate(zip(_windows(likelihoods), weights, strict=True)):
        starts[: window.start + 1] += weight
        inner = at_least[window.start + 1 : window.stop]
        if weight > _MOST_DRAWN_SINGLY:
            chances = masses[:, window] * likelihoods[entry, window]
            drawn = rng.multinomial(weight, chances / chances.sum(axis=1, keepdims=True))
            inner += (weight - drawn.cumsum(axis=1).T[:-1]).astype(inner.dtype)
        else:
            for above in _lies_above(by_node[window], scaled[entry, window], weight, rng):
                inner += above.sum(axis=0, dtype=np.uint8)
    at_least += starts[:, None].astype(at_least.dtype)
    return (at_least[:-1] - at_least[1:]).T.astype(float)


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


def _windows(likelihoods: Floats) -> Iterator[slice]:
    """For each entry, the nodes from the first that it allows to the last."""
    allowed = likelihoods > _NEGLIGIBLE
    ends = len(LOGITS) - allowed[:, ::-1].argmax(axis=1)
    return map(slice, allowed.argmax(axis=1).tolist(), ends.tolist())


def _lies_above(
    by_node: Singles, likelihood: Singles, size: int, rng: np.random.Generator
) -> Iterator[NDArray[np.uint8]]:
    """Whether each drawn rate is above each node but the last: behaviours by nodes by draws.

    Comparing with every step of the distribution function is quicker than searching it.
    """
    width, draws = by_node.shape
    steps = (_RUNNING_SUM[:width, :width] * likelihood) @ by_node
    levels = rng.random((draws, size)).T.astype(np.float32, order="C") * steps[-1]
    for start in range(0, size, _AT_ONCE):
        yield (levels[start : start + _AT_ONCE, None] > steps[:-1]).view(np.uint8)
