"""One thing that a run is to find out, and the depth to which it has gone for it.

A round brings every unbroken behaviour to the same depth. When all of it has gone out, the question
is looked at as if the attempts in flight had failed. If even that would not answer it, the next
round starts at once, so the target never waits. Otherwise the round is left to finish, and the
question is looked at again. So an answer rests on whole rounds, however slow the successes are.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto

from riskcurve.runner.policy import Outlook, Slots
from riskcurve.store.register import Arm

#: Each round adds this share of the depth. A failure is found at most so much too late.
_GROWTH = 0.08
#: After the whole store was read and gave no answer, the depth grows by this share before it is
#: read again.
_GROWTH_BETWEEN_READS = 0.12


class Look(Enum):
    """What a question's tallies show."""

    UNANSWERED = auto()
    ANSWERED = auto()  # if no attempt in flight succeeds
    FAILED = auto()  # whatever those do, the release is too risky


class Question(ABC):
    """A question about some of one target's arms.

    A unit is the group of trials that one success settles. The depth is the number of attempts that
    each trial of an unbroken unit has been given.
    """

    #: A unit's attempts end at its first success, once it has had this many.
    pilot: float = 0

    def __init__(
        self,
        arms: dict[int, Arm],
        trials: Iterable[Slots],
        judges: dict[int, str],
        *,
        attempts: int,
        pools_seeds: bool,
    ) -> None:
        self.arms = arms  # by `Slots.attack`
        self.judges = judges  # their names, by their place in each trial's tallies
        self.cells = {f"{arm.name}/{judge}" for arm in arms.values() for judge in judges.values()}
        self.trials = [slots for slots in trials if slots.attack in arms]
        units = defaultdict(list)
        for slots in self.trials:
            units[slots.trial.behavior.id, pools_seeds or slots.trial.seed].append(slots)
        self.units: list[list[Slots]] = list(units.values())
        self.behaviors = len({behavior for behavior, _ in units})
        self.seeds = len(self.units[0]) // len(arms)  # pooled in each unit
        self.last_depth = math.ceil(attempts / self.seeds)
        self.depth = 0
        self.batch = 1  # attempts on one prompt that the target makes at once
        self.is_open = True
        self._previous_depth = 0
        self._finishing_round = False
        self._next_look = 1

    @abstractmethod
    def look(self) -> Look:
        """What the tallies show, if every unbroken unit holds to the present depth."""

    @abstractmethod
    def least_depth(self) -> int | None:
        """The least depth that could give a pass, or the width. None if none could."""

    @abstractmethod
    def outlook(self) -> Outlook:
        """The present interval in words, and the attempts that an answer is likely to take."""

    def next_depth(self) -> int:
        """The depth of the next round."""
        step = max(1, math.ceil(_GROWTH * self.depth), min(self.batch, self.depth))
        return min(self.last_depth, self.depth + step)

    def last_attempt(self, slots: Slots, unit: Sequence[Slots], depth: float) -> int:
        """The number at which the trial ends, for rounds up to this depth."""
        # An episode in which the agent never saw the attack tests nothing, so another is due.
        wanted = min(depth, self.last_depth) + (0 if slots.adaptive else slots.trial.unreached)
        end = max([self.pilot, *[first_success(unit, judge) for judge in self.judges]])
        return int(min(wanted, end, slots.most))

    def attempts_to(self, depth: float) -> int:
        """The attempts that would bring every unbroken unit to this depth."""
        return sum(lacking for _, lacking in self._short_of(depth))

    @property
    def is_exhausted(self) -> bool:
        """Whether every trial has had all the attempts that could matter, or cannot go on."""
        return all(slots.is_stuck for slots, _ in self._short_of(math.inf))

    @property
    def can_redo(self) -> bool:
        """Whether any attempt that has no verdict could still be sent again."""
        return any(
            slots.open and not slots.is_stuck and slots.open[0].start <= self.redo_up_to(slots)
            for slots in self.trials
        )

    def redo_up_to(self, slots: Slots) -> float:
        """The highest attempt of the trial that could matter."""
        return min(self.last_depth + slots.trial.unreached, slots.most)

    def resume(self, *, finished: bool) -> Look:
        """Start at the stored depth, and close if the store seems to answer it.

        A killed run lacks its slowest replies, so then only a failure is believed.
        """
        short = [slots for slots, _ in self._short_of(math.inf)]
        # The last run went on without the trials that kept failing.
        kept_up = (
            [slots for slots in short if not (slots.open or slots.is_stuck)] if finished else []
        )
        depths = (slots.last - slots.trial.unreached for slots in kept_up or short)
        self.depth = self._previous_depth = min(depths, default=self.last_depth)
        look = self.look()
        answered = finished and ((self.depth and look is Look.ANSWERED) or self.is_exhausted)
        self.is_open = not (answered or look is Look.FAILED)
        return look

    def advance(self, idle: bool) -> Look | None:
        """Start the next round, or close the question. None if it waits for attempts in flight."""
        if not idle and (self._finishing_round or self._adaptive_trials_lag()):
            return None
        look = self.look() if self.depth >= self._next_look else Look.UNANSWERED
        if look is Look.UNANSWERED and (self.depth >= self.last_depth or self.is_exhausted):
            look = Look.ANSWERED
        self._finishing_round = look is Look.ANSWERED
        if look is Look.UNANSWERED:
            self._previous_depth, self.depth = self.depth, self.next_depth()
        elif idle or look is Look.FAILED:
            self.is_open = False
        return look

    def reopen(self) -> None:
        """Resume the rounds, since the whole store did not answer the question after all."""
        self.is_open, self._finishing_round = True, False
        behind = any(not slots.is_stuck for slots, _ in self._short_of(self.depth))
        if not (self.can_redo or behind):
            self._next_look = self.depth + 1 + int(_GROWTH_BETWEEN_READS * self.depth)

    def _short_of(self, depth: float) -> Iterator[tuple[Slots, int]]:
        for unit in self.units:
            for slots in unit:
                if (lacking := self.last_attempt(slots, unit, depth) - slots.last) > 0:
                    yield slots, lacking

    def _adaptive_trials_lag(self) -> bool:
        """Whether an adaptive trial, which takes one step at a time, is over a round behind."""
        return any(arm.attack.design == "adaptive" for arm in self.arms.values()) and any(
            slots.in_flight for slots, _ in self._short_of(self._previous_depth)
        )


def first_success(unit: Sequence[Slots], judge: int) -> float:
    """The lowest attempt that succeeded in any of the trials; infinite if none did."""
    return min([slots.trial.first_success[judge] or math.inf for slots in unit])
