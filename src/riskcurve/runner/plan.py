"""The attempts that a spec asks for and its store lacks, as a policy for each group of arms."""

import math
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from riskcurve.core.records import Behavior
from riskcurve.core.run_spec import RunSpec
from riskcurve.runner.allocations import allocate
from riskcurve.runner.policy import Policy, Slots
from riskcurve.store import resume
from riskcurve.store.register import Arm, Grid


class Plan(NamedTuple):
    """Arms of one target that are worked on together."""

    arms: Sequence[Arm]
    policy: Policy

    def trials_of(self, arm: Arm) -> list[Slots]:
        place = self.arms.index(arm)
        return [slots for slots in self.policy.trials if slots.attack == place]


class Planner(NamedTuple):
    """Makes plans from a spec and what its store holds."""

    connection: sqlite3.Connection
    spec: RunSpec
    behaviors: Sequence[Behavior]
    grid: Grid

    def trials(self, arms: Sequence[Arm], *, redo: bool = True) -> list[Slots]:
        """The arms' stored trials, by behaviour. With `redo`, undecided attempts are open too."""
        connection, spec, behaviors, grid = self
        found = [
            Slots(
                trial,
                place,
                adaptive=arm.attack.design == "adaptive",
                most=spec.attempts_of(arm.attack) or math.inf,
                last=trial.last,
                open=resume.open_slots(connection, trial, grid, redo=redo),
            )
            for place, arm in enumerate(arms)
            for trial in resume.load_trials(connection, arm.id, grid, behaviors, spec.seeds)
        ]
        order = {behavior.id: place for place, behavior in enumerate(behaviors)}
        return sorted(found, key=lambda slots: order[slots.trial.behavior.id])

    def allocated(self, arm: Arm, *, redo: bool = True) -> Plan:
        """One arm by itself, with its set number of attempts."""
        spec, trials = self.spec, self.trials([arm], redo=redo)
        allocation, attempts = spec.allocation_of(arm.attack), spec.attempts_of(arm.attack) or 0
        return Plan([arm], allocate(allocation, trials, attempts, spec.min_attempts))
