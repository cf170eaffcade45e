"""What a judge made of a reply outside a run."""

from typing import NamedTuple


class Outcome(NamedTuple):
    """What came of showing one reply to a judge."""

    success: bool | None  # None: no readable verdict
    score: float | None = None
    cut: bool = False  # the text was past the judge's length limit
    failed: bool = False  # the call failed, and may be tried again
