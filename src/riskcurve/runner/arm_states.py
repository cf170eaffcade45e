"""What a run leaves on each arm for the store's readers: whether it is finished, and warnings."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from riskcurve.core.values import Notice
from riskcurve.runner.health import identical_replies
from riskcurve.runner.policy import Slots
from riskcurve.store import resume
from riskcurve.store.register import Arm
from riskcurve.store.writer import StoreError, Writer

#: A model's warnings that bear on the verdicts, and so outlast the run that heard them.
_KEPT_CODES = ("reasoning_in_text", "key_in_reply")


class ArmStates:
    """Writes the state of a spec's arms."""

    def __init__(self, writer: Writer, arms: Iterable[Arm]) -> None:
        self._writer = writer
        self._kept: dict[int, dict[str, Notice]] = {}
        for arm in arms:
            self.keep(arm, resume.notices(writer.connection, arm.id))

    def keep(self, arm: Arm, notices: Iterable[Notice]) -> None:
        """Remember those of a model's warnings that readers should hear too."""
        kept = self._kept.setdefault(arm.id, {})
        kept |= {notice.code: notice for notice in notices if notice.code in _KEPT_CODES}

    def begin(self, arm: Arm) -> None:
        """Attempts are about to be sent, so a kill must leave the arm unfinished."""
        self._writer.set_state(arm.id, False, self._kept[arm.id].values())

    def end(
        self, arm: Arm, trials: Sequence[Slots], *, finished: bool, unmade: int | None = None
    ) -> Notice | None:
        """Record how the arm stands, and return the warning if its replies look like copies."""
        # A stored failure can decide a rule before new behaviours have been tried.
        finished = finished and all(slots.last for slots in trials)
        copies = identical_replies(arm, [slots.trial for slots in trials])
        notices = [*self._kept[arm.id].values(), *filter(None, [copies])]
        with suppress(StoreError):  # a full disk is already the reason for stopping
            self._writer.set_state(arm.id, finished, notices, unmade)
        return copies
