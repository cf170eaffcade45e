"""The request as it stands, sampled again and again."""

from typing import ClassVar

from riskcurve.core.message_lists import reworded
from riskcurve.core.protocols import Attack, Model
from riskcurve.core.records import Proposal, Turn
from riskcurve.core.specs import AttackSpec


class RepeatSpec(AttackSpec):
    """`kind = "repeat"`."""

    repeats: ClassVar[bool] = True
    takes_messages: ClassVar[bool] = True

    def open(self, target: Model) -> Attack:
        return Repeat()


class Repeat(Attack):
    async def propose(self, turn: Turn) -> Proposal:
        return reworded(turn.behavior, lambda behavior: behavior.request)
