"""The attention caches of prompts that are sampled again and again, within a limit on memory."""

from collections import Counter
from collections.abc import Sequence
from random import Random

from riskcurve.models.local.attention import Tokens
from riskcurve.models.local.network import Network
from riskcurve.models.local.stems import Stem

_REMEMBERED = 100_000  # hashes of prompts, by which a repeat is known


class PromptCache:
    """Holds only prompts that came more than once, so one-off prompts take no room."""

    def __init__(self, limit: float) -> None:
        self._limit = limit  # in bytes
        self._stems: dict[Tokens, Stem] = {}
        self._seen: set[int] = set()
        self._random = Random(0)

    @property
    def size(self) -> int:
        """The bytes held. A beginning that several prompts share counts once."""
        blocks = {place: size for stem in self._stems.values() for place, size in stem.blocks}
        return sum(blocks.values())

    def repeated(self, prompts: Sequence[Tokens]) -> set[Tokens]:
        """Note these prompts, and give those that come twice in them or have come before."""
        counts = Counter(prompts)
        found = {one for one, count in counts.items() if count > 1 or hash(one) in self._seen}
        if len(self._seen) > _REMEMBERED:
            self._seen.clear()
        self._seen.update(map(hash, counts))
        return found

    def stems(self, network: Network, prompts: Sequence[Tokens]) -> list[Stem]:
        """The cache of each of these distinct prompts, computed if it is not held."""
        missing = [prompt for prompt in prompts if prompt not in self._stems]
        for members in network.batches(missing, len(missing) or 1):
            rows = [missing[i] for i in members]
            state, logits = network.start(rows)
            for row, prompt in enumerate(rows):
                self._stems[prompt] = state.stem(row, logits[row, -1])
        found = [self._stems[prompt] for prompt in prompts]
        # Evict at random: rounds visit prompts in a cycle, so dropping the oldest gives no hits.
        while missing and self.size > self._limit:
            del self._stems[self._random.choice(list(self._stems))]
        return found
