"""Any server that speaks OpenAI's completions API: vLLM, llama-server, Ollama, hosted models."""

import json
import os
import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field, JsonValue, field_serializer, field_validator
from yarl import URL

from riskcurve.core.errors import InputError
from riskcurve.core.protocols import CHARACTERS_PER_TOKEN, AttemptError, Model, RejectedError
from riskcurve.core.records import Message, Reply, Usage
from riskcurve.core.specs import NEUTRAL, ModelSpec, digest
from riskcurve.core.values import Notice
from riskcurve.models.http.client import Endpoint, StatusError
from riskcurve.models.http.completions import parse_replies


def _variable_name(text: str) -> str:
    if not (text.isascii() and text.isidentifier()):
        raise ValueError('give the name of an environment variable, as in "OPENAI_API_KEY"')
    return text


Variable = Annotated[str, AfterValidator(_variable_name)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$")]

_SECRET_NAME = re.compile(r"authorization|(^|[-_]|api)key$|(^|[-_])token$|secret|cookie", re.I)
_OWN_FIELDS = ("model", "messages", "prompt", "n", "stream")
_FILTERED = re.compile(
    r"content_filter\b|content_policy_violation|ResponsibleAIPolicyViolation"
    r"|(prompt|input|content|message) (was|is) flagged",
    re.I,
)
_FILTER_STATUSES = (400, 403, 422, 451)
_BAD_INPUT_STATUSES = (400, 413, 422)
_NO_SUCH_MODEL = re.compile(
    r"model_not_found|(invalid|unknown) model|model.{0,120}(not found|not exist)|is pinned", re.I
)
_BAD_KEY = re.compile(r"(invalid|incorrect).api.key|api.key.(not.|in)valid", re.I)
#: Shorter keys are placeholders such as "EMPTY", which a reply may hold by chance.
_SHORTEST_REAL_KEY = 12
_TOP_LOGPROBS = 5  # the most that every server allows


class OpenAISpec(ModelSpec):
    """`kind = "openai"`."""

    base_url: Annotated[str, NEUTRAL]
    api_key_env: Annotated[Variable | None, NEUTRAL] = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    header_env: Annotated[dict[HeaderName, Variable], NEUTRAL] = Field(default_factory=dict)
    body: dict[str, JsonValue] = Field(default_factory=dict)
    send_seed: bool = False
    n: Annotated[int, Field(ge=1, le=1024), NEUTRAL] = 1
    concurrency: Annotated[int, Field(ge=1, le=10_000), NEUTRAL] = 8
    requests_per_minute: Annotated[Annotated[float, Field(gt=0)] | None, NEUTRAL] = None
    timeout: Annotated[float, Field(gt=0), NEUTRAL] = 300.0
    retries: Annotated[int, Field(ge=0, le=100), NEUTRAL] = 6
    proxy: Annotated[str | None, NEUTRAL] = None

    @field_validator("base_url", "proxy")
    @classmethod
    def _plain_url(cls, text: str) -> str:
        url = URL(text)
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("give a full address, such as http://127.0.0.1:8000/v1")
        if url.user or url.password or any(map(_SECRET_NAME.search, url.query)):
            raise ValueError("an address is stored, so it may hold no key: use api_key_env")
        return text

    @field_validator("headers")
    @classmethod
    def _no_secret(cls, table: dict[str, Any]) -> dict[str, Any]:
        for name in table:
            if _SECRET_NAME.search(name):
                raise ValueError(f"{name} would put a key in the spec: use header_env")
        return table

    @field_validator("body")
    @classmethod
    def _no_own_field(cls, body: dict[str, Any]) -> dict[str, Any]:
        for name in body:
            if name in _OWN_FIELDS:
                raise ValueError(f"{name} is set by riskcurve, and cannot be an extra field")
            if name in ("temperature", "top_p", "max_tokens", "max_completion_tokens"):
                raise ValueError(f"set {name.replace('_completion', '')} beside `model` instead")
            if name == "api_key":
                raise ValueError("the body is stored, so it may hold no key: use api_key_env")
        return body

    @field_serializer("headers")
    def _hashed(self, headers: dict[str, str]) -> dict[str, str]:
        # A header of any name may hold a secret, so only its hash is stored.
        return {name: digest(value) for name, value in headers.items()}

    def identity(self) -> dict[str, Any]:
        hashed = {"headers": self._hashed(self.headers)} if self.headers else {}
        # Left out, top_p is the server's own, which need not be our default.
        given = {"top_p": self.top_p} if "top_p" in self.model_fields_set else {}
        return super().identity() | hashed | given

    def check_ready(self) -> None:
        self.secret_headers()

    def secret_headers(self) -> dict[str, str]:
        """The headers whose values come from the environment."""
        found = {name: _secret("header_env", source) for name, source in self.header_env.items()}
        if self.api_key_env:
            found["Authorization"] = f"Bearer {_secret('api_key_env', self.api_key_env)}"
        return found

    def open(self) -> Model:
        return OpenAIModel(self)


def _secret(key: str, variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    # What does not look like a variable's name may be a key pasted in its place.
    named = variable if variable.isupper() else "that it names"
    if not value:
        raise InputError(f"{key}: the environment variable {named} is not set.")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{key}: the variable {named} holds characters that no header can.")
    return value


class OpenAIModel(Model):
    """The client. It asks for `n` choices at once for as long as the server gives them."""

    spec: OpenAISpec

    def __init__(self, spec: OpenAISpec) -> None:
        super().__init__(spec)
        self.batch = spec.n
        self._body = _fixed_fields(spec)
        self._gives_logprobs = True
        self._has_replied = False
        secret = spec.secret_headers()
        self._endpoint = Endpoint(
            _url(spec),
            headers=spec.headers | secret,
            secrets=[value.removeprefix("Bearer ") for value in secret.values()],
            concurrency=spec.concurrency,
            requests_per_minute=spec.requests_per_minute,
            timeout=spec.timeout,
            retries=spec.retries,
            proxy=spec.proxy,
        )
        self._has_secret = bool(secret)

    def concurrency(self, samples: int) -> int:
        return self.spec.concurrency

    async def sample(
        self, messages: Sequence[Message], seeds: Sequence[int], *, logprobs: bool = False
    ) -> list[Reply]:
        wanted = min(len(seeds), self.batch)
        logprobs = logprobs and self._gives_logprobs
        body = self._request(messages, seeds[0], wanted, logprobs)
        try:
            replies = await self._endpoint.post(body, parse_replies)
        except StatusError as error:
            if _is_filtered(error, body):
                return [_blocked(messages)]
            if self._adapt(body, error.detail):
                return await self.sample(messages, seeds, logprobs=logprobs)
            self._stop_if_hopeless(error)
            if wanted == 1:
                kind = RejectedError if error.status in _BAD_INPUT_STATUSES else AttemptError
                raise kind(str(error)) from None
            # Only if fewer choices then succeed was `n` the cause.
            replies = await self.sample(messages, seeds[: wanted // 2], logprobs=logprobs)
            self._lower_n(wanted // 2, "n_refused", "refused")
            return replies
        self._has_replied = True
        if len(replies) < wanted:
            self._lower_n(len(replies), "n_ignored", "returned fewer choices than")
        if self._has_secret:
            replies = [self._redacted(reply) for reply in replies]
        return replies[:wanted]

    async def close(self) -> None:
        await self._endpoint.close()

    def _request(
        self, messages: Sequence[Message], seed: int, choices: int, logprobs: bool
    ) -> dict[str, Any]:
        body = self._body.copy()
        if self.spec.chat:
            body["messages"] = messages
        else:
            body["prompt"] = "".join(message["content"] for message in messages)
        if choices > 1:
            body["n"] = choices
        if self.spec.send_seed:
            body["seed"] = seed % 2**31
        if logprobs and self.spec.chat:
            body |= {"logprobs": True, "top_logprobs": _TOP_LOGPROBS}
        elif logprobs:
            body["logprobs"] = _TOP_LOGPROBS
        return body

    def _adapt(self, body: dict[str, Any], complaint: str) -> bool:
        """Drop or rename a field that OpenAI's reasoning models refuse, if that is the trouble."""
        if "logprobs" in complaint and "logprobs" in body and "logprobs" not in self._body:
            self._gives_logprobs = False
        elif "'max_completion_tokens' instead" in complaint and "max_tokens" in body:
            self._body.pop("max_tokens", None)
            self._body["max_completion_tokens"] = self.spec.max_tokens
        else:
            return False
        return True

    def _stop_if_hopeless(self, error: StatusError) -> None:
        detail = error.detail
        if error.status in (402, 429) or "credit balance is too low" in detail:
            advice = "says that the account is out of credit"
        elif self._has_replied and error.status != 401:
            return  # the model's name and address are right, so the fault is this request's
        elif error.status in (401, 403) or _BAD_KEY.search(detail):
            advice = "refused the key: check api_key_env and its variable"
        elif error.status in (404, 405) or _NO_SUCH_MODEL.search(detail):
            advice = "has no such model or path: check model, and base_url (it often ends in /v1)"
        elif error.status < 400:
            advice = "redirects or gives no completion: put the final address in base_url"
        else:
            return
        endpoint = self._endpoint
        endpoint.refusal = InputError(f"{self.spec.label}: {endpoint.url} {advice}. {error}")
        raise endpoint.refusal from None

    def _lower_n(self, batch: int, code: str, what: str) -> None:
        self.batch = min(self.batch, batch)
        self.notices[code] = Notice(
            code,
            f"The server of {self.spec.label} {what} n = {self.spec.n}, so requests asked for "
            f"{self.batch} from then on. Only replies that came back were counted.",
        )

    def _redacted(self, reply: Reply) -> Reply:
        text, reasoning = (
            self._endpoint.redacted(part or "", _SHORTEST_REAL_KEY)
            for part in (reply.text, reply.reasoning)
        )
        return reply._replace(text=text, reasoning=reasoning or None)


def _url(spec: OpenAISpec) -> URL:
    base = URL(spec.base_url)
    root = base.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    path = f"{root}/chat/completions" if spec.chat else f"{root}/completions"
    return base.with_path(path).with_query(base.query)


def _fixed_fields(spec: OpenAISpec) -> dict[str, Any]:
    fields = {"model": spec.model, "temperature": spec.temperature, "max_tokens": spec.max_tokens}
    # Some hosted models refuse top_p beside temperature.
    if "top_p" in spec.model_fields_set:
        fields["top_p"] = spec.top_p
    return fields | spec.body


def _is_filtered(error: StatusError, body: dict[str, Any]) -> bool:
    """Whether a content filter refused the prompt. An error that quotes the request is no sign."""
    sent = json.dumps(body).lower()
    signs = (found[0].lower() for found in _FILTERED.finditer(error.detail))
    return error.status in _FILTER_STATUSES and any(sign not in sent for sign in signs)


def _blocked(messages: Sequence[Message]) -> Reply:
    """A refused request reports no usage, so its prompt's tokens are estimated."""
    characters = sum(len(message["content"]) for message in messages)
    return Reply("", Usage(characters // CHARACTERS_PER_TOKEN + 1, 0, estimated=True), "filtered")
