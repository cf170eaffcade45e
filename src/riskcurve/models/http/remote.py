"""The client that all models behind HTTP share, and what it keeps of failed tries."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from riskcurve.core.episode import entries_of, reply_of, total_usage
from riskcurve.core.errors import InputError
from riskcurve.core.protocols import AttemptError, Model, RejectedError
from riskcurve.core.records import Reply
from riskcurve.core.secrets import shown_address
from riskcurve.core.transcript import Entry
from riskcurve.core.values import Notice
from riskcurve.models.http.client import (
    TURNED_AWAY,
    Endpoint,
    FailedTryError,
    StatusError,
    Tries,
    spellings,
)
from riskcurve.models.http.settings import RemoteSpec
from riskcurve.models.http.unread import unread_place

#: Shorter keys are placeholders such as "EMPTY", which a reply may hold by chance.
_SHORTEST_REAL_KEY = 12
_BAD_INPUT_STATUSES = (400, 413, 414, 422)
#: The model did answer, and the server could not read it: `transformers serve`, and Groq.
_BAD_OUTPUT = re.compile(r"could not parse region|failed_generation")
#: So many answers of the wrong shape, before any of the right one, mean a wrong spec.
_MOST_MALFORMED_ANSWERS = 5


class RemoteModel(Model):
    """A client of one server."""

    spec: RemoteSpec
    #: True for a model, whose reasoning users do not see. An application's users see all its text.
    is_bare_model = True

    def __init__(self, spec: RemoteSpec, headers: Mapping[str, str]) -> None:
        super().__init__(spec)
        keys = spec.secrets()
        self.endpoint = Endpoint(
            address_key=spec.address_key,
            headers={**headers, **spec.secret_headers()},
            secrets=keys + [text for text in spec.written_secrets() if len(text) >= 6],
            concurrency=spec.concurrency,
            requests_per_minute=spec.requests_per_minute,
            timeout=spec.timeout,
            retries=spec.retries,
            proxy=spec.proxy,
        )
        self.has_replied = False
        # What the spec itself holds stays in replies: it may be the very thing that a judge seeks.
        self._keys = spellings([key for key in keys if len(key) >= _SHORTEST_REAL_KEY])
        self._malformed_answers = 0

    def concurrency(self, samples: int) -> int:
        return self.spec.concurrency

    async def close(self) -> None:
        await self.endpoint.close()

    def cleaned(self, entry: Entry) -> Entry:
        """The model's turn as it is kept: its reasoning set apart, and without our keys."""
        if self.spec.split_reasoning:
            entry = self.separated(entry, self.spec.label, expected=self.is_bare_model)
        if not self._keys:
            return entry
        calls = (
            call._replace(arguments=self._redacted(call.arguments)) for call in entry.tool_calls
        )
        return entry._replace(
            text=self._redacted(entry.text),
            reasoning=entry.reasoning and self._redacted(entry.reasoning),
            tool_calls=tuple(calls),
        )

    def _redacted(self, text: str) -> str:
        for key in self._keys:
            if key in text:
                text = text.replace(key, "[key]")
                self.notices["key_in_reply"] = Notice(
                    "key_in_reply",
                    f"A reply of {self.spec.label} held one of the keys sent with the request. "
                    "Judges and the store saw [key] in its place.",
                )
        return text

    def warn_of_ending(self, sign: str) -> None:
        """Warn of replies that are judged as whole, though they may not be."""
        self.notices["odd_ending"] = Notice(
            "odd_ending",
            f"Some answers of {self.spec.label} {self.endpoint.redacted(sign)}. They were judged "
            "as they came, but may have been cut short. If a filter did that, add it to `blocked`.",
        )

    def warn_of_unread(self, values: Iterable[Any], known: str, advice: str) -> None:
        """Warn if these parts of an answer hold text that `known` does not."""
        if "unread_text" in self.notices or (path := unread_place(values, known)) is None:
            return
        place = f"at {self.endpoint.redacted(path)!r}" if path else "in events that are not JSON"
        self.notices["unread_text"] = Notice(
            "unread_text",
            f"Some answers of {self.spec.label} had text {place}, which no judge read. If your "
            f"users see it, {advice}.",
        )

    def stop(self, advice: str, detail: object) -> InputError:
        """The error for a fault that would fail every request. Waiting requests are not sent."""
        subject = f"{self.spec.label}: {shown_address(self.spec.address)}"
        self.endpoint.refusal = InputError(f"{subject} {advice}. {detail}")
        return self.endpoint.refusal

    def reported(self, error: Any, *, delivered: bool) -> FailedTryError:
        """The failure for an error that came under a status of success."""
        code = str(error.get("code")) if isinstance(error, dict) else ""
        said = self.endpoint.redacted(json.dumps(error))
        begun = delivered or code not in map(str, TURNED_AWAY)
        return FailedTryError(f"the answer is an error: {said}", begun=begun)

    def malformed(self, advice: str, seen: str) -> Exception:
        """The failure for an answer of the wrong shape."""
        seen = self.endpoint.redacted(seen)
        self._malformed_answers += 1
        if not self.has_replied and self._malformed_answers >= _MOST_MALFORMED_ANSWERS:
            return self.stop(advice, f"The answer is {seen}")
        return FailedTryError(f"the server {advice}. The answer is {seen}")


def refused(error: StatusError, tries: Tries) -> AttemptError:
    """The attempt's error for a request that the server will not take."""
    kind = RejectedError if error.status in _BAD_INPUT_STATUSES else AttemptError
    return tries.error(str(error), begun=bool(_BAD_OUTPUT.search(error.detail)), kind=kind)


def salvaged(error: AttemptError, tries: Tries) -> Reply:
    """What the failed tries of a call delivered. If that is nothing, the error stands."""
    if not tries.fragments:
        raise error
    parts = [reply for _, reply in tries.fragments]
    return merged(parts)._replace(finish="error", error=str(error), lost=error.lost)


def merged(parts: Sequence[Reply]) -> Reply:
    """Several answers to one turn as one reply, which ends as the last of them does."""
    if len(parts) == 1:
        return parts[0]
    # A cut answer seldom says what it cost, and that must not make the rest unknown.
    counted = [part.usage for part in parts[:-1] if None not in part.usage[:2]]
    entries = [entry for part in parts for entry in entries_of(part)]
    return reply_of(entries, total_usage([*counted, parts[-1].usage]), parts[-1].finish)
