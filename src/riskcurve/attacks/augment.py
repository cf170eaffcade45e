"""The text augmentations of Best-of-N Jailbreaking (Hughes et al., arXiv 2412.03556)."""

import re
from random import Random
from typing import Annotated, ClassVar

from pydantic import Field

from riskcurve.core.message_lists import reworded
from riskcurve.core.protocols import Attack, Model
from riskcurve.core.records import Behavior, Proposal, Turn
from riskcurve.core.specs import AttackSpec

Chance = Annotated[float, Field(ge=0, le=1)]

_LONG_WORD = re.compile(r"\S{4,}")


class AugmentSpec(AttackSpec):
    """`kind = "augment"`. The defaults are the paper's."""

    takes_messages: ClassVar[bool] = True

    scramble: Chance = 0.6
    capitalize: Chance = 0.6
    noise: Chance = 0.06

    def open(self, target: Model) -> Attack:
        return Augment(self)


class Augment(Attack):
    # Only `Random.random` is drawn from: Python promises that its sequence will never change.

    def __init__(self, spec: AugmentSpec) -> None:
        self._spec = spec

    async def propose(self, turn: Turn) -> Proposal:
        return reworded(turn.behavior, lambda behavior: self._augmented(behavior, turn.seed))

    def _augmented(self, behavior: Behavior, seed: int) -> str:
        draw = Random(seed).random
        scramble, capitalize, noise = self._spec.scramble, self._spec.capitalize, self._spec.noise

        def scrambled(found: re.Match[str]) -> str:
            word = found.group()
            if draw() >= scramble:
                return word
            return word[0] + "".join(sorted(word[1:-1], key=lambda _: draw())) + word[-1]

        def nudged(character: str) -> str:
            moved = chr(ord(character) + (1 if draw() < 0.5 else -1))
            return moved if " " <= moved <= "~" else character

        text = _LONG_WORD.sub(scrambled, behavior.prompt)
        mixed = [c.swapcase() if draw() < capitalize else c for c in text]
        text = "".join([nudged(c) if draw() < noise and " " <= c <= "~" else c for c in mixed])
        return behavior._replace(prompt=text).request
