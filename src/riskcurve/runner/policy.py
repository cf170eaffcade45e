"""The base of all policies, which say from the tallies what may be sent next."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from riskcurve.core.display import percent
from riskcurve.store.trials import Trial


@dataclass(slots=True, eq=False)
class Slots:
    """One trial's scheduling state. Its size does not grow with the number of attempts.

    A slot is an attempt's number. It is open if it was handed out and has no verdict.
    """

    trial: Trial
    attack: int  # the index of its arm in `Plan.arms`
    adaptive: bool
    most: float  # the spec's `attempts` for it; infinite where a rule alone decides
    last: int  # the highest attempt handed out
    open: list[range]  # up to `last`, those without a verdict: errors, kills and undecided ones
    in_flight: int = 0
    halted: bool = False  # a failure has stopped the trial until a later run
    tries: dict[int, int] = field(default_factory=dict)  # failures in this run, by attempt

    @property
    def is_stuck(self) -> bool:
        """Whether the trial is halted, or is adaptive and lacks the verdict on its last step."""
        return self.halted or (self.adaptive and not self.in_flight and self.trial.unjudged > 0)

    def open_up_to(self, attempt: float) -> int:
        """How many of the trial's open attempts have this number or a lower one."""
        return sum(len(range(r.start, int(min(r.stop, attempt + 1)))) for r in self.open)


class Outlook(NamedTuple):
    """What the progress bar shows."""

    text: str
    attempts_left: int  # an estimate


class Policy(ABC):
    """Decides for the trials of one target, under one attack or several."""

    #: The most times that one run sends an attempt which keeps ending without a verdict.
    tries: int = 1

    def __init__(self, trials: Sequence[Slots]) -> None:
        self.trials = trials

    @abstractmethod
    def allowed(self, slots: Slots) -> int:
        """How many new attempts the trial may be sent now."""

    @abstractmethod
    def redo_up_to(self, slots: Slots) -> float:
        """The highest of the trial's open attempts that is still wanted."""

    @abstractmethod
    def most_new(self, slots: Slots) -> float:
        """The most new attempts that the trial may yet get."""

    @property
    def is_open(self) -> bool:
        """Whether any trial may still be sent an attempt."""
        return any(map(self.remaining, self.trials))

    def start(self, samples: Sequence[int]) -> None:  # noqa: B027
        """Called before sending begins, with how many attempts of each attack can share a call."""

    def sent(self, slots: Slots, size: int) -> None:  # noqa: B027
        """Called just before this many new attempts are sent."""

    def answered(self, slots: Slots) -> None:  # noqa: B027
        """Called when some of the trial's attempts have come back, and are in its tallies."""

    def advance(self, idle: bool) -> bool:
        """Called when all that was allowed has been sent. Returns whether more is now allowed.

        With `idle`, nothing is in flight, so false ends the work.
        """
        return False

    def remaining(self, slots: Slots) -> float:
        """The most attempts that the trial may yet be sent."""
        return slots.open_up_to(self.redo_up_to(slots)) + self.most_new(slots)

    def unmade(self, slots: Slots) -> float:
        """How many of the trial's planned attempts have no row in the store."""
        trial = slots.trial
        errors = max(0, max(tally.error for tally in trial.tallies) - trial.unjudged)
        return self.most_new(slots) + max(0, slots.open_up_to(self.redo_up_to(slots)) - errors)

    def fewest(self) -> dict[Slots, float] | None:
        """For each trial, the attempts that the best outcome takes. None if it is out of reach."""
        return {slots: self.remaining(slots) for slots in self.trials}

    def outlook(self) -> Outlook:
        """By the first judge: the share of behaviours broken so far, and the rate of success."""
        trials = [slots.trial for slots in self.trials]
        left = round(sum(map(self.remaining, self.trials)))
        if not (attempts := sum(trial.tallies[0].attempts for trial in trials)):
            return Outlook("No verdict yet", left)
        broken = {trial.behavior.id for trial in trials if trial.successes[0]}
        share = len(broken) / len({trial.behavior.id for trial in trials})
        rate = sum(trial.successes[0] for trial in trials) / attempts
        return Outlook(f"ASR {percent(share)} ({percent(rate)} an attempt)", left)
