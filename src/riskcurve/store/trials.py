"""A trial's counts, and how one attempt and its verdicts add to them."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Self

from riskcurve.core.records import Behavior, Failure, Status, Verdict


class Mark(IntEnum):
    """One judge's verdict on one attempt, or the lack of one."""

    CLEAR = 0
    FLAGGED = 1
    UNREADABLE = 2
    MISSING = 3  # not asked yet, or the call failed

    @classmethod
    def of(cls, verdict: Verdict | Failure) -> "Mark":
        if isinstance(verdict, Failure):
            return MISSING
        return UNREADABLE if verdict.success is None else FLAGGED if verdict.success else CLEAR


CLEAR, FLAGGED, UNREADABLE, MISSING = Mark


class Slot(NamedTuple):
    """The latest try at one attempt number."""

    number: int
    status: Status  # the status unless a judge flags the attempt
    delivered: bool  # there is something to judge
    unreached: bool
    cut: bool
    marks: tuple[int, ...]  # a Mark for each judge that makes a cell
    confirmation: int | None = None  # the confirming judge's Mark, if there is such a judge
    formerly_flagged: bool = False  # by a judge that has left the spec

    @property
    def is_usual(self) -> bool:
        """Whether every judge cleared the attempt. Nearly all are so, and take a fast path."""
        return self.status == "ok" and not any(self.marks)

    @property
    def holds_success(self) -> bool:
        return self.formerly_flagged or (FLAGGED in self.marks and self.confirmation != CLEAR)

    @property
    def is_unjudged(self) -> bool:
        """Whether the attempt lacks a verdict, or a flag's confirmation."""
        return self.delivered and (
            MISSING in self.marks or (self.confirmation == MISSING and FLAGGED in self.marks)
        )

    @property
    def is_settled(self) -> bool:
        """Whether the attempt has every verdict, and counts in every cell or holds a success."""
        counts = self.status in ("ok", "blocked") and UNREADABLE not in self.marks
        return (counts or self.holds_success) and not self.is_unjudged

    def is_open(self, redo: bool) -> bool:
        """Whether to send the attempt again: after an error or, with `redo`, if undecided."""
        undecided = self.status == "undecided" or UNREADABLE in self.marks
        again = self.status == "error" or (redo and undecided and not self.unreached)
        return again and not self.holds_success

    def outcome(self, judge: int) -> str:
        """Its status in one judge's cell, or "success". `columns.py` says the same in SQL."""
        mark = self.marks[judge]
        if mark == FLAGGED and self.confirmation != CLEAR:
            return "success"
        if not self.delivered or self.status == "error":
            return self.status
        return "error" if mark == MISSING else "undecided" if mark == UNREADABLE else self.status


@dataclass(slots=True)
class Tally:
    """A trial's counts in one judge's cell."""

    attempts: int = 0  # ok and blocked
    blocked: int = 0
    error: int = 0
    undecided: int = 0
    flagged: int = 0  # before any confirmation


@dataclass(slots=True)
class Trial:
    """The attempts on one behaviour under one seed, as counts. Lists have one item per judge."""

    id: int
    behavior: Behavior
    seed: int
    last: int = 0  # the highest attempt that had a row when the run began
    filled: int = 0  # attempts that are not errors
    settled: int = 0
    replies: int = 0  # attempts that a judge can score
    unjudged: int = 0  # those of them that lack a verdict
    lost: int = 0
    cut: int = 0
    unreached: int = 0
    successes: list[int] = field(default_factory=list)
    first_success: list[int | None] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)
    adaptive: bool = False
    checksum: int | None = None  # of the latest reply
    varied: bool = False  # whether any two replies differed
    #: Counts of replies, indexed [from the same request as the previous reply][equal to it].
    neighbours: list[list[int]] = field(default_factory=lambda: [[0, 0], [0, 0]])

    def with_judges(self, judges: int) -> Self:
        """With empty counts for this many judges."""
        self.successes, self.first_success = [0] * judges, [None] * judges
        self.tallies = [Tally() for _ in range(judges)]
        return self

    def add(self, slot: Slot, times: int = 1) -> None:
        """Count `times` attempts like `slot`, which is the lowest-numbered. -1 removes one."""
        self.replies += times * slot.delivered
        self.cut += times * slot.cut
        if slot.is_usual:
            self.filled += times
            self.settled += times
            for tally in self.tallies:
                tally.attempts += times
            return
        self.filled += times * (slot.status != "error" or slot.holds_success)
        self.settled += times * slot.is_settled
        self.unjudged += times * slot.is_unjudged
        self.unreached += times * (slot.unreached and not slot.holds_success)
        for judge, tally in enumerate(self.tallies):
            outcome = slot.outcome(judge)
            tally.flagged += times * (slot.marks[judge] == FLAGGED)
            tally.attempts += times * (outcome in ("success", "ok", "blocked"))
            tally.blocked += times * (outcome == "blocked")
            tally.error += times * (outcome == "error")
            tally.undecided += times * (outcome == "undecided")
            if outcome == "success":
                self.successes[judge] += times
                self.first_success[judge] = min(
                    slot.number, self.first_success[judge] or slot.number
                )
