"""A run's failed calls: their commonest messages, and whether they look like an outage."""

from collections import Counter

from riskcurve.core.display import count
from riskcurve.core.values import Notice

_OUTAGE_ATTEMPTS = 32
_OUTAGE_BEHAVIORS = 5
_MOST_MESSAGES = 50
_QUOTED_MESSAGES = 3


class ErrorCounts:
    """A run's errors, counted by message."""

    def __init__(self) -> None:
        self._messages: Counter[str] = Counter()

    def note(self, message: str) -> None:
        """Keep an error's message for the summary."""
        if message in self._messages or len(self._messages) < _MOST_MESSAGES:
            self._messages[message] += 1

    def notices(self) -> list[Notice]:
        """The commonest errors."""
        return [
            Notice("errors", f"{count(times, 'error')}: {message}")
            for message, times in self._messages.most_common(_QUOTED_MESSAGES)
        ]


class FailureStreak:
    """Failures in a row, which tell an outage from a few bad inputs."""

    def __init__(self) -> None:
        self._streak = 0
        self._behaviors: set[str] = set()

    def reset(self) -> None:
        """End the streak, since a call has worked."""
        if self._streak:
            self._streak = 0
            self._behaviors.clear()

    def is_outage(self, behavior: str, behaviors: int) -> bool:
        """Add a failed job to the streak, and say whether it is time to give up on the arm."""
        self._streak += 1
        self._behaviors.add(behavior)
        return self._streak >= _OUTAGE_ATTEMPTS and len(self._behaviors) >= min(
            _OUTAGE_BEHAVIORS, behaviors
        )
