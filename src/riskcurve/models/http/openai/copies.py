"""Noticing a server whose `n` choices are one reply, copied (vLLM issue 10852)."""

from collections.abc import Sequence

#: Fresh samples differ as often within a request as between two. By chance alone, this many
#: differences between requests come before any within one about once in 4,000 runs.
_EVIDENCE = 12


class CopyDetector:
    """Compares each request's choices with each other, and with the last for the same prompt."""

    def __init__(self) -> None:
        self._last: dict[int, int] = {}
        self._within = 0
        self._between = 0

    def found(self, prompt: str, texts: Sequence[str]) -> bool:
        """Add one request, and say whether its choices are copies."""
        if not texts[0]:
            return False
        key, first = hash(prompt), hash(texts[0])
        self._within += len(set(texts)) > 1
        self._between += self._last.get(key, first) != first
        self._last[key] = first
        return self._between >= _EVIDENCE * (self._within + 1)
