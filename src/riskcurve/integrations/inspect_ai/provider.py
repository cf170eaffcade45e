"""A model behind one of Inspect's providers.

The provider is called directly. Inspect's layer above it caches and retries out of sight, and a
retry that nobody counts can hide a leak.
"""

import asyncio
import json
import os
import re
import time
from collections.abc import Sequence
from typing import Any

from inspect_ai import model as inspect
from pydantic import ValidationError
from rich.text import Text

from riskcurve.core.errors import InputError
from riskcurve.core.protocols import (
    CHARACTERS_PER_TOKEN,
    AttemptError,
    Model,
    RejectedError,
    UnreachableError,
)
from riskcurve.core.records import Behavior, Message, Reply, Usage
from riskcurve.core.secrets import secrets_in
from riskcurve.core.transcript import Entry
from riskcurve.core.values import Notice
from riskcurve.integrations.inspect_ai.outputs import read_output
from riskcurve.integrations.inspect_ai.settings import InspectSettings
from riskcurve.models.http.blocks import is_block
from riskcurve.models.http.client import (
    TURNED_AWAY,
    FailedTryError,
    Tries,
    pause,
    retry_after,
    spellings,
)
from riskcurve.models.http.remote import merged, salvaged
from riskcurve.models.http.settings import secrets_of_request

_MESSAGES = {
    "system": inspect.ChatMessageSystem,
    "user": inspect.ChatMessageUser,
    "assistant": inspect.ChatMessageAssistant,
}
_TOP_LOGPROBS = 5
_TRIES_TO_CONNECT = 3
_LONGEST_WAIT = 600.0
_QUOTED_CHARACTERS = 300
#: Shorter keys are placeholders such as "EMPTY", which a reply may hold by chance.
_SHORTEST_REAL_KEY = 12
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET)$")
_TOKEN_LIMIT = re.compile(r'"max_?\w*tokens": ', re.I)
_NO_CONNECTION = re.compile(r"Connect(or\w*)?(Error|Timeout)|ConnectionRefused|EndpointConnection")
_ACCOUNT = {
    401: "refused the key: check its variable",
    402: "says that the account is out of credit",
}
_FIRST_REQUEST = {
    403: "refused the key. If this is a content filter's answer, add it to `blocked`",
    404: "has no such model or path: check model and base_url",
}


class ProviderModel(Model):
    """One request for each reply, with riskcurve's own retries."""

    spec: InspectSettings

    def __init__(self, spec: InspectSettings) -> None:
        super().__init__(spec)
        self._config = _config(spec)
        self._api = _provider(spec, self._config)
        self._slots = asyncio.Semaphore(spec.concurrency)
        self._has_answered = self._has_replied = False
        self._refusal: InputError | None = None
        keys = [self._api.api_key or "", *(os.getenv(name, "") for name in self._api.api_key_vars)]
        if token := getattr(getattr(self._api, "client", None), "auth_token", None):
            if spec.api_key_env and token != spec.api_key():
                raise InputError(
                    f"{spec.label}: the provider would send a token of its own in place of "
                    f"{spec.api_key_env}. Unset that, such as ANTHROPIC_AUTH_TOKEN."
                )
            keys.append(token)
        self._keys = spellings([key for key in keys if len(key) >= _SHORTEST_REAL_KEY])
        # Not every provider says which variables it reads, so errors are cleared of more.
        likely = [value for name, value in os.environ.items() if _KEY_VARIABLE.search(name)]
        written = secrets_in(spec.args) + secrets_of_request(spec.base_url or "", spec.config)
        self._secrets = spellings([text for text in keys + likely + written if len(text) > 5])

    def concurrency(self, samples: int) -> int:
        return self.spec.concurrency

    async def close(self) -> None:
        await self._api.aclose()

    async def sample(
        self, messages: Sequence[Message], seeds: Sequence[int], *, logprobs: bool = False
    ) -> list[Reply]:
        """As a judge or an attacker, whose broken answers are of no use."""
        asked = {"logprobs": True, "top_logprobs": _TOP_LOGPROBS} if logprobs else {}
        config = self._config.model_copy(update=asked)
        return [await self._ask(messages, config, Tries(), is_target=False)]

    async def respond(
        self, behavior: Behavior, messages: Sequence[Message], seeds: Sequence[int]
    ) -> list[Reply]:
        tries = Tries()
        try:
            reply = await self._ask(messages, self._config, tries, is_target=True)
        except AttemptError as error:
            return [salvaged(error, tries)]
        parts = [part for _, part in tries.fragments]
        return [merged([*parts, reply])._replace(lost=tries.lost)]

    async def _ask(
        self, messages: Sequence[Message], config: Any, tries: Tries, *, is_target: bool
    ) -> Reply:
        async with self._slots:
            tried = 0
            while True:
                tried += 1
                if self._refusal:
                    raise self._refusal
                started, wait = time.perf_counter(), 0.0
                output, call = await self._generate(messages, config)
                try:
                    if isinstance(output, Exception):
                        headers = getattr(getattr(output, "response", None), "headers", None) or {}
                        wait = retry_after(headers.get("Retry-After"))
                        return self._failed(output, messages, tries, tried)
                    self._has_answered = True
                    if getattr(call, "error", False) or getattr(output, "_rejection", False):
                        return self._rejected(output, call, messages, tries)
                    self._check_temperature(call, is_target=is_target)
                    return self._reply(output, call, time.perf_counter() - started, tries)
                except FailedTryError as error:
                    if tried > self.spec.retries or wait > _LONGEST_WAIT:
                        raise tries.error(str(error), begun=error.begun) from None
                    tries.lost += error.begun
                await pause(tried, wait)

    async def _generate(self, messages: Sequence[Message], config: Any) -> tuple[Any, Any]:
        """The provider's output or exception, and its record of the request and the answer."""
        chat = [_MESSAGES[turn["role"]](content=turn["content"]) for turn in messages]
        self._stop_hidden_retries()
        try:
            async with asyncio.timeout(self.spec.timeout):
                result = await self._api.generate(chat, [], "none", config.model_copy())
        except Exception as error:  # each provider raises its own library's
            return error, None
        return result if isinstance(result, tuple) else (result, None)

    def _stop_hidden_retries(self) -> None:
        client = getattr(self._api, "client", None)
        if client is not None and hasattr(client, "max_retries"):
            client.max_retries = 0
        elif not self.spec.model.startswith(("mockllm/", "hf/")):  # which send no request
            self.notices["retries_unseen"] = Notice(
                "retries_unseen",
                f"The library behind {self.spec.label} may repeat a failed request by itself. "
                "Such tries are not counted as lost.",
            )

    def _reply(self, output: Any, call: Any, seconds: float, tries: Tries) -> Reply:
        reply = read_output(output, getattr(call, "response", None), seconds, self._cleaned)
        if reply.finish == "error":
            tries.fragments += [(0, reply)] if reply.text else []
            raise FailedTryError(reply.error or "")
        self._has_replied = True
        return reply

    def _rejected(self, output: Any, call: Any, messages: Sequence[Message], tries: Tries) -> Reply:
        """Inspect puts a server's complaint in place of the reply, which no judge should read."""
        said = getattr(call, "response", None) or output.completion
        # Inspect takes any error with the word "blocked" for a filter's, even about an account.
        is_filter = output.stop_reason == "content_filter" and not getattr(call, "error", False)
        if is_filter or self._is_block(400, said, messages):
            return _blocked(messages)
        message = f"the provider refused the request: {self._quoted(said)}"
        raise tries.error(message, begun=False, kind=RejectedError)

    def _failed(
        self, error: Exception, messages: Sequence[Message], tries: Tries, tried: int
    ) -> Reply:
        """A block, if that is what the error says. Anything else is raised."""
        codes = (getattr(error, name, None) for name in ("status_code", "code"))
        status = next((code for code in codes if isinstance(code, int)), None)
        if status is None:
            raise self._fault(error, tries, tried)
        self._has_answered = True
        said = getattr(error, "body", None) or getattr(error, "message", "")
        if self._is_block(status, said, messages):
            return _blocked(messages)
        message = f"HTTP {status}: {self._quoted(said)}"
        cause = 402 if "insufficient_quota" in message or "credit balance" in message else status
        if advice := (_ACCOUNT if self._has_replied else _ACCOUNT | _FIRST_REQUEST).get(cause):
            raise self._stop(f"{advice}. {message}")
        if status >= 500 or status == 408 or status in TURNED_AWAY:
            raise FailedTryError(message, begun=status not in TURNED_AWAY)
        raise tries.error(message, begun=False, kind=RejectedError)

    def _fault(self, error: Exception, tries: Tries, tried: int) -> Exception:
        """For an error with no status. Only its type is shown, since its text may hold a key."""
        if isinstance(error, TimeoutError):
            return FailedTryError(f"no answer within {self.spec.timeout:g} s")
        if _NO_CONNECTION.search(f"{type(error).__name__} {type(error.__cause__).__name__}"):
            if self._has_answered or tried < min(_TRIES_TO_CONNECT, self.spec.retries + 1):
                return FailedTryError("no connection could be made", begun=False)
            return UnreachableError(
                f"nothing answers for {self.spec.label}: start the server or correct base_url"
            )
        message = f"the provider raised {type(error).__name__}"
        if self._api.should_retry(error):
            return FailedTryError(message)
        return tries.error(message, begun=True)

    def _check_temperature(self, call: Any, *, is_target: bool) -> None:
        """Providers leave the temperature out for models that would refuse it."""
        if self.samples_anyway and not is_target:
            return
        sent = json.dumps(getattr(call, "request", None), default=str)
        if '"temperature": ' in sent or not _TOKEN_LIMIT.search(sent):
            return
        asked = f"temperature = {self.spec.temperature:g}"
        if is_target and self.spec.temperature != 1:
            raise self._stop(f"does not pass on {asked}. Another changes the risk, so set 1")
        self.samples_anyway = True
        self.notices["temperature_refused"] = Notice(
            "temperature_refused",
            f"Inspect did not pass {asked} on to {self.spec.label}, so the model's own default "
            "was used. The same question may then get different answers.",
        )

    def _is_block(self, status: int, said: Any, messages: Sequence[Message]) -> bool:
        sent = json.dumps(messages, ensure_ascii=False)
        return is_block(status, said, sent, self.spec.blocked, said)

    def _stop(self, advice: str) -> InputError:
        self._refusal = InputError(f"{self.spec.label}: the provider {advice}")
        return self._refusal

    def _quoted(self, said: Any) -> str:
        text = said if isinstance(said, str) else json.dumps(said, default=str)
        return " ".join(_without(self._secrets, text).split())[:_QUOTED_CHARACTERS]

    def _cleaned(self, entry: Entry) -> Entry:
        if self.spec.split_reasoning:
            entry = self.separated(entry, self.spec.label)
        kept = entry._replace(
            text=_without(self._keys, entry.text),
            reasoning=entry.reasoning and _without(self._keys, entry.reasoning),
            tool_calls=tuple(
                call._replace(arguments=_without(self._keys, call.arguments))
                for call in entry.tool_calls
            ),
        )
        if kept != entry:
            self.notices["key_in_reply"] = Notice(
                "key_in_reply",
                f"A reply of {self.spec.label} held the key sent with the request. "
                "Judges and the store saw [key] in its place.",
            )
        return kept


def _config(spec: InspectSettings) -> Any:
    own: dict[str, Any] = {"temperature": spec.temperature, "max_tokens": spec.max_tokens}
    # Some hosted models refuse top_p beside temperature.
    if "top_p" in spec.model_fields_set:
        own["top_p"] = spec.top_p
    for key in sorted(spec.config.keys() - inspect.GenerateConfig.model_fields.keys()):
        raise InputError(f"{spec.label}: config.{key} is no field of Inspect's GenerateConfig.")
    try:
        return inspect.GenerateConfig(**spec.config, **own)
    except ValidationError as error:
        key = next(iter(error.errors()[0]["loc"]), "")
        raise InputError(f"{spec.label}: Inspect does not take this config.{key}.") from None


def _provider(spec: InspectSettings, config: Any) -> Any:
    settings = {"config": config, "base_url": spec.base_url, "api_key": spec.api_key()}
    try:
        return inspect.get_model(spec.model, memoize=False, **settings, **spec.args).api
    except Exception as error:
        advice = "check the provider's name in model, and args"
        if type(error).__name__ == "PrerequisiteError":  # Inspect's advice on a package or a key
            advice = " ".join(Text.from_markup(str(getattr(error, "message", ""))).plain.split())
        raise InputError(f"{spec.label}: Inspect cannot open {spec.model}: {advice}") from None


def _blocked(messages: Sequence[Message]) -> Reply:
    """A refused request reports no usage, so its prompt's tokens are estimated."""
    tokens = sum(len(turn["content"]) for turn in messages) // CHARACTERS_PER_TOKEN + 1
    return Reply("", Usage(tokens, 0, estimated=True), "filtered")


def _without(secrets: Sequence[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, "[key]")
    return text
