"""What a run leaves on each arm for the store's readers: whether it is finished, and warnings."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from riskcurve.core.values import Notice
from riskcurve.core.warnings import DOUBTS
from riskcurve.runner.copies import earlier_copies, identical_replies
from riskcurve.runner.policy import Slots
from riskcurve.store import resume
from riskcurve.store.register import Arm
from riskcurve.store.writer import StoreError, Writer


class ArmStates:
    """Writes the state of a spec's arms."""

    def __init__(self, writer: Writer, arms: Iterable[Arm]) -> None:
        self._writer = writer
        self._kept = {
            arm.id: {notice.code: notice for notice in resume.notices(writer.connection, arm.id)}
            for arm in arms
        }
        self._had_copies = {arm for arm, kept in self._kept.items() if "identical_replies" in kept}

    def keep(self, arm: Arm, notices: Iterable[Notice]) -> None:
        """Save at once the warnings that a pass must name, so that they outlast a kill."""
        kept = self._kept[arm.id]
        if new := {one.code: one for one in notices if one.code in DOUBTS - kept.keys()}:
            kept |= new
            self._writer.set_notices(arm.id, kept.values())

    def check_copies(self, arm: Arm, trials: Sequence[Slots]) -> None:
        """Save the warning if the replies so far look like copies. `end` checks again."""
        self.keep(arm, filter(None, [identical_replies(arm, [slots.trial for slots in trials])]))

    def begin(self, arm: Arm) -> None:
        """Mark the arm unfinished before sending, so that it stays so if the run is killed."""
        self._writer.set_state(arm.id, False)

    def end(
        self, arm: Arm, trials: Sequence[Slots], *, finished: bool, unmade: int | None = None
    ) -> Notice | None:
        """Record how the arm stands, and return the warning if its replies look like copies."""
        # A stored failure can decide a rule before new behaviours have been tried.
        finished = finished and all(slots.last for slots in trials)
        kept, copies = self._kept[arm.id], identical_replies(arm, [slots.trial for slots in trials])
        if not copies and arm.id in self._had_copies:
            copies = earlier_copies(arm)
        earlier = kept.pop("identical_replies", None)
        if copies:
            kept[copies.code] = copies
        with suppress(StoreError):  # a full disk is already the reason for stopping
            if copies != earlier:
                self._writer.set_notices(arm.id, kept.values())
            self._writer.set_state(arm.id, finished, unmade)
        return copies
