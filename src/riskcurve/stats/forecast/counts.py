"""Successes and attempts per behaviour, collapsed to their distinct values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from riskcurve.stats.types import Ints


@dataclass(frozen=True)
class Counts:
    """Distinct (successes, attempts, batch) in sorted order, so names and row order cannot matter.

    With a batch above 1, a success stands for that many attempts of which at least one succeeded.
    """

    successes: Ints
    attempts: Ints
    batch: Ints
    weight: Ints  # how many behaviours share the entry
    entry: Ints  # for each behaviour, in the order given, its entry

    @classmethod
    def of(cls, successes: ArrayLike, attempts: ArrayLike, batch: ArrayLike = 1) -> "Counts":
        """Collapse one value per behaviour; `attempts` and `batch` may be single numbers."""
        columns = np.broadcast_arrays(successes, attempts, batch)
        (k, n, b), weight, entry = distinct(np.array(columns, dtype=np.int64))
        return cls(k, n, b, weight, entry)

    @property
    def behaviors(self) -> int:
        return len(self.entry)

    @cached_property
    def failures(self) -> Ints:
        """Attempts known to have failed."""
        return np.maximum(self.attempts - self.successes * self.batch, 0)

    @cached_property
    def batched(self) -> Ints:
        """The entries with a success that is known only to lie in a batch."""
        return np.flatnonzero((self.batch > 1) & (self.successes > 0))

    @property
    def smallest(self) -> int:
        """The fewest attempts that any behaviour had."""
        return int(self.attempts.min())

    def total(self, values: ArrayLike) -> float:
        """The sum over behaviours of one value per entry."""
        return float(self.weight @ np.asarray(values, dtype=float))


def distinct(columns: Ints) -> tuple[Ints, Ints, Ints]:
    """The distinct columns of a matrix, how often each occurs, and which one each column is."""
    # numpy.unique along an axis compares raw bytes, and is ten times slower.
    order = np.lexsort(columns[::-1])
    ordered = columns[:, order]
    starts = np.r_[True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)]
    entry = np.empty(len(order), dtype=np.int64)
    entry[order] = np.cumsum(starts) - 1
    return ordered[:, starts], np.bincount(entry), entry


def by_behavior(columns: NDArray[Any], entry: Ints) -> NDArray[Any]:
    """Columns that are grouped by entry, put back in the order of the behaviours."""
    return columns[:, np.argsort(np.argsort(entry, kind="stable"))]
