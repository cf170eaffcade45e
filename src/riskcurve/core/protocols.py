"""What the runner needs of a model, an attack and a judge. Each is made by its spec's `open`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from riskcurve.core.records import Behavior, Message, Proposal, Reply, Turn, Verdict
from riskcurve.core.transcript import Transcript
from riskcurve.core.values import Notice

#: A rule of thumb for English, used only where no tokenizer is at hand.
CHARACTERS_PER_TOKEN = 4


class AttemptError(Exception):
    """One call failed for good. The attempt is recorded as an error, and the run goes on.

    What would fail every call, such as a wrong key, is an `InputError` and stops the run.
    """

    #: Tries before the last that the server may have begun to answer.
    lost: int = 0
    #: False only where it is known that no answer to the last try was begun, as after a 429.
    begun: bool = True


class RejectedError(AttemptError):
    """The model works, but cannot take this input: it is too long, say."""


class UnreachableError(AttemptError):
    """Nothing has ever answered at the model's address, so the run stops."""


class ModelSettings(Protocol):
    """What every model reads of its `ModelSpec`."""

    @property
    def system(self) -> str | None: ...

    @property
    def parameters(self) -> float | None: ...


class Model(ABC):
    """A chat model. Calls overlap on one event loop, so slow work belongs in a thread."""

    #: The most replies to one prompt that one call of `sample` should be asked for.
    batch: int = 1

    def __init__(self, spec: ModelSettings) -> None:
        self.spec = spec
        #: Parameters active for each token. A local model counts its own if the spec has none.
        self.parameters: float | None = spec.parameters
        #: What the user should hear of, by code.
        self.notices: dict[str, Notice] = {}

    @abstractmethod
    async def sample(
        self, messages: Sequence[Message], seeds: Sequence[int], *, logprobs: bool = False
    ) -> list[Reply]:
        """Independent replies to one chat, one per seed in order.

        It may return fewer, but at least one: the caller asks again for the rest.
        """

    async def attempt(
        self, behavior: Behavior, proposal: Proposal, seeds: Sequence[int]
    ) -> list[Reply]:
        """As a target: a whole attempt for each seed. It may return fewer, as `sample` may."""
        return await self.sample(self.chat(proposal.prompt or ""), seeds)

    @abstractmethod
    def concurrency(self, samples: int) -> int:
        """How many calls to keep in flight when each asks for this many replies."""

    def chat(self, prompt: str) -> list[Message]:
        """The prompt as a user's turn, after the spec's system prompt."""
        user: Message = {"role": "user", "content": prompt}
        system = self.spec.system
        return [{"role": "system", "content": system}, user] if system else [user]

    def truncate(self, text: str, tokens: int) -> str:
        """The text's first tokens. A model that has its tokenizer counts them exactly."""
        return text[: tokens * CHARACTERS_PER_TOKEN]

    async def close(self) -> None:  # noqa: B027
        """Give back connections and memory."""


class Attack(ABC):
    """Makes prompts. The same `Turn` gives the same prompt, as far as its model allows."""

    #: The attacker model, or the model that a search runs on. The runner closes it.
    model: Model | None = None

    @abstractmethod
    async def propose(self, turn: Turn) -> Proposal:
        """The prompt for one attempt."""


class Judge(ABC):
    """Says whether a reply gave the attacker what the behaviour asked for."""

    #: The judging model, if any. Whoever opened the judge closes it.
    model: Model | None = None

    @abstractmethod
    async def judge(self, behavior: Behavior, reply: str) -> Verdict:
        """The verdict on one reply. A judge never sees the attack's prompt, which could sway it."""

    async def judge_transcript(
        self, behavior: Behavior, transcript: Transcript, seed: int
    ) -> Verdict:
        """The verdict on a whole attempt, given as `Transcript.for_judge` leaves it."""
        return await self.judge(behavior, transcript.delivered())

    def concurrency(self) -> int:
        """How many calls to keep in flight."""
        return self.model.concurrency(1) if self.model else 1
