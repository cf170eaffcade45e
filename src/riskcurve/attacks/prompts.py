"""The user's own prompts, each sent once before any is sent again."""

from collections.abc import Sequence
from functools import lru_cache
from random import Random
from typing import ClassVar

from riskcurve.attacks.prompt_file import (
    PromptFile,
    check_prompts,
    count_distinct,
    prompts_in,
    proposal_from,
)
from riskcurve.core.errors import InputError
from riskcurve.core.message_lists import messages_in
from riskcurve.core.protocols import Attack, Model
from riskcurve.core.records import Behavior, Proposal, Turn
from riskcurve.core.specs import AttackSpec


class PromptsSpec(AttackSpec):
    """`kind = "prompts"`."""

    takes_messages: ClassVar[bool] = True

    file: PromptFile

    def _prompts_for(self, behavior: Behavior) -> list[str]:
        prompts = prompts_in(self.file)
        return prompts.get(behavior.id, []) + prompts.get(None, [])

    def added_characters(self) -> int:
        lengths = [len(prompt) for group in prompts_in(self.file).values() for prompt in group]
        return sum(lengths) // len(lengths)

    def check_behaviors(self, behaviors: Sequence[Behavior]) -> None:
        for behavior in behaviors:
            if not (prompts := self._prompts_for(behavior)):
                raise InputError(f"{self.file.path} has no prompt for behaviour {behavior.id!r}.")
            check_prompts(self.label, prompts, behavior)

    def plays_messages(self, behavior: Behavior) -> bool:
        prompts = self._prompts_for(behavior)
        return super().plays_messages(behavior) or any(map(messages_in, prompts))

    def list_size(self, behavior: Behavior) -> int:
        return count_distinct(self._prompts_for(behavior), behavior)

    def open(self, target: Model) -> Attack:
        return Prompts(prompts_in(self.file))


class Prompts(Attack):
    """Each of a behaviour's prompts once, in a seeded order, and then all of them again."""

    def __init__(self, prompts: dict[str | None, list[str]]) -> None:
        self._prompts = prompts

    async def propose(self, turn: Turn) -> Proposal:
        own, shared = self._prompts.get(turn.behavior.id, []), self._prompts.get(None, [])
        order = _shuffled(len(own) + len(shared), turn.trial_seed)
        index = order[(turn.attempt - 1) % len(order)]
        prompt = own[index] if index < len(own) else shared[index - len(own)]
        return proposal_from(prompt, turn.behavior)


@lru_cache(maxsize=64)
def _shuffled(size: int, seed: int) -> list[int]:
    draw = Random(seed).random
    return sorted(range(size), key=lambda _: draw())
