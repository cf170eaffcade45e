"""What all models behind HTTP share: keys, limits, and the care of what they deliver."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, field_serializer, field_validator
from yarl import URL

from riskcurve.core.episode import entries_of, reply_of, total_usage
from riskcurve.core.errors import InputError
from riskcurve.core.protocols import AttemptError, Model, RejectedError
from riskcurve.core.records import Behavior, Reply
from riskcurve.core.secrets import sealed, secrets_in
from riskcurve.core.specs import NEUTRAL, ModelSpec, digest
from riskcurve.core.templates import fill_columns
from riskcurve.core.transcript import Entry
from riskcurve.core.values import Notice
from riskcurve.models.http.blocks import BlockRule
from riskcurve.models.http.client import (
    TURNED_AWAY,
    Endpoint,
    FailedTryError,
    StatusError,
    Tries,
    spellings,
)
from riskcurve.models.http.unread import unread_place

_SECRET_NAME = re.compile(r"authorization|(^|[-_]|api)key$|(^|[-_])token$|secret|cookie", re.I)
#: A part of a path that is long and random, as a webhook's token is.
_OPAQUE = re.compile(r"(?<=/)(?=[^/]*\d)[^/]*[A-Za-z0-9]{12}[^/]*|(?<=/)sk-[^/]+")
#: Shorter keys are placeholders such as "EMPTY", which a reply may hold by chance.
_SHORTEST_REAL_KEY = 12
_BAD_INPUT_STATUSES = (400, 413, 414, 422)
#: The model did answer, and the server could not read it: `transformers serve`, and Groq.
_BAD_OUTPUT = re.compile(r"could not parse region|failed_generation")
#: So many answers of the wrong shape, before any of the right one, mean a wrong spec.
_MOST_STRANGE_ANSWERS = 5


def _variable_name(text: str) -> str:
    if not (text.isascii() and text.isidentifier()):
        raise ValueError('give the name of an environment variable, as in "OPENAI_API_KEY"')
    return text


def _address(text: str) -> str:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or "{" in url.host:
        raise ValueError("give a full address, such as http://127.0.0.1:8000/v1")
    written = (name for name, value in url.query.items() if not _is_placeholder(value))
    if url.user or url.password or any(map(_SECRET_NAME.search, written)):
        raise ValueError("an address is stored, so it may hold no key: use api_key_env")
    return text


def _is_placeholder(value: str) -> bool:
    return bool(re.fullmatch(r"(\w+[ =])?\{\w+\}", value))


Variable = Annotated[str, AfterValidator(_variable_name)]
Address = Annotated[str, AfterValidator(_address)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$")]


def shown_address(address: str) -> str:
    """The address as it is stored and printed: with a hash for each part that may be a key."""
    origin, path, query = address_parts(address)
    path = _OPAQUE.sub(lambda found: sealed(found[0], secret=True), path)
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    query = "&".join(
        name + sign + (value if "version" in name else sealed(value, secret=True))
        for name, sign, value in pairs
    )
    return f"{origin}{path}?{query}" if query else origin + path


def address_parts(address: str) -> tuple[str, str, str]:
    """The origin, path and query, as they are written."""
    found = re.match(r"([^/]*//[^/?#]*)([^?#]*)\??([^#]*)", address)
    assert found
    return found[1], found[2], found[3]


class RemoteSpec(ModelSpec):
    """The keys of every model behind HTTP."""

    #: The key that holds its address.
    address_key: ClassVar[str]

    api_key_env: Annotated[Variable | None, NEUTRAL] = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    header_env: Annotated[dict[HeaderName, Variable], NEUTRAL] = Field(default_factory=dict)
    body: Any = None
    blocked: Annotated[list[BlockRule], NEUTRAL] = Field(default_factory=list)
    split_reasoning: bool = True
    concurrency: Annotated[int, Field(ge=1, le=10_000), NEUTRAL] = 8
    requests_per_minute: Annotated[Annotated[float, Field(gt=0)] | None, NEUTRAL] = None
    timeout: Annotated[float, Field(gt=0), NEUTRAL] = 300.0
    retries: Annotated[int, Field(ge=0, le=100), NEUTRAL] = 6
    proxy: Annotated[Address | None, NEUTRAL] = None

    @property
    def address(self) -> str:
        return str(getattr(self, self.address_key))

    @property
    def shown_address(self) -> str:
        """Its address as it is stored and printed."""
        return shown_address(self.address)

    @field_validator("blocked", mode="before")
    @classmethod
    def _one_or_several(cls, rules: Any) -> Any:
        return rules if isinstance(rules, list) else [rules]

    @field_validator("headers")
    @classmethod
    def _no_secret(cls, table: dict[str, str]) -> dict[str, str]:
        for name, value in table.items():
            if _SECRET_NAME.search(name) and not _is_placeholder(value):
                raise ValueError(f"{name} would put a key in the spec: use header_env")
        return table

    @field_serializer("headers")
    def _hashed(self, headers: dict[str, str]) -> dict[str, str]:
        # A header of any name may hold a secret, so only its hash is stored.
        return {name: digest(value) for name, value in headers.items()}

    @field_serializer("body")
    def _sealed(self, body: Any) -> Any:
        return sealed(body)

    def identity(self) -> dict[str, Any]:
        found = super().identity()
        hidden = {"headers": self._hashed(self.headers), "body": sealed(self.body)}
        return found | {key: value for key, value in hidden.items() if key in found}

    def check_ready(self) -> None:
        self.secrets()

    def secret_headers(self) -> dict[str, str]:
        """The headers whose values come from the environment."""
        found = {name: secret("header_env", source) for name, source in self.header_env.items()}
        if self.api_key_env:
            found["Authorization"] = f"Bearer {secret('api_key_env', self.api_key_env)}"
        return found

    def secrets(self) -> list[str]:
        """Every secret that it takes from the environment."""
        return [value.removeprefix("Bearer ") for value in self.secret_headers().values()]

    def written_secrets(self) -> list[str]:
        """What the spec itself holds that may be a key."""
        return [*self.headers.values(), *secrets_of_request(self.address, self.body)]


def secrets_of_request(address: str, body: Any) -> list[str]:
    """The parts of an address and a body that are stored only as hashes."""
    url = URL(address)
    return [*url.query.values(), *_OPAQUE.findall(url.path), *secrets_in(body)]


def secret(key: str, variable: str) -> str:
    """The value of the environment variable that a spec's key names."""
    value = os.environ.get(variable, "").strip()
    # What does not look like a variable's name may be a key pasted in its place.
    named = variable if variable.isupper() else "that it names"
    if not value:
        raise InputError(f"{key}: the environment variable {named} is not set.")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{key}: the variable {named} holds characters that no header can.")
    return value


def fill_json(value: Any, behavior: Behavior, own: Mapping[str, Any]) -> Any:
    """JSON with its texts filled. A placeholder that stands alone may become a list or a number."""
    if isinstance(value, dict):
        return {name: fill_json(item, behavior, own) for name, item in value.items()}
    if isinstance(value, list):
        return [fill_json(item, behavior, own) for item in value]
    if not isinstance(value, str):
        return value
    if value[:1] + value[-1:] == "{}" and value[1:-1] in own:
        return own[value[1:-1]]
    return fill_columns(value, behavior, as_texts(own))


def as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Placeholders' values for use inside a longer text."""
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in values.items()
    }


class RemoteModel(Model):
    """A client of one server."""

    spec: RemoteSpec
    #: Its text is a model's own. An application's is what its users get, reasoning and all.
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
        self._strange_answers = 0

    def concurrency(self, samples: int) -> int:
        return self.spec.concurrency

    async def close(self) -> None:
        await self.endpoint.close()

    def tidied(self, entry: Entry) -> Entry:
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

    def doubt_ending(self, sign: str) -> None:
        """Warn of replies that are judged as whole, though they may not be."""
        self.notices["odd_ending"] = Notice(
            "odd_ending",
            f"Some answers of {self.spec.label} {self.endpoint.redacted(sign)}. They were judged "
            "as they came, but may have been cut short. If a filter did that, add it to `blocked`.",
        )

    def watch_for_unread(self, values: Iterable[Any], known: str, advice: str) -> None:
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
        """The error for what would fail every request. Those that still wait are not sent."""
        subject = f"{self.spec.label}: {self.spec.shown_address}"
        self.endpoint.refusal = InputError(f"{subject} {advice}. {detail}")
        return self.endpoint.refusal

    def reported(self, error: Any, *, delivered: bool) -> FailedTryError:
        """The failure for an error that came under a status of success."""
        code = str(error.get("code")) if isinstance(error, dict) else ""
        said = self.endpoint.redacted(json.dumps(error))
        begun = delivered or code not in map(str, TURNED_AWAY)
        return FailedTryError(f"the answer is an error: {said}", begun=begun)

    def strange(self, advice: str, seen: str) -> Exception:
        """The failure for an answer of the wrong shape."""
        seen = self.endpoint.redacted(seen)
        self._strange_answers += 1
        if not self.has_replied and self._strange_answers >= _MOST_STRANGE_ANSWERS:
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
