"""Small values that results are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Estimate:
    """A value with its interval. None is unknown or unbounded, and `reason` says which."""

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Notice:
    """A warning: a stable code for programs and a sentence for people."""

    code: str
    message: str


def sum_if_known(parts: Sequence[Number | None]) -> Number | None:
    """The sum, or None if any part is unknown."""
    known = [part for part in parts if part is not None]
    return sum(known) if len(known) == len(parts) else None
