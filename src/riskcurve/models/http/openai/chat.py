"""The client of an OpenAI-style server."""

import json
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from yarl import URL

from riskcurve.core.protocols import CHARACTERS_PER_TOKEN, AttemptError
from riskcurve.core.records import Behavior, Finish, Message, Reply, Usage
from riskcurve.core.templates import fill_json
from riskcurve.core.values import Notice
from riskcurve.models.http.answers import Answer, read_json, shape
from riskcurve.models.http.blocks import is_block
from riskcurve.models.http.client import FailedTryError, Request, StatusError, Tries
from riskcurve.models.http.endings import error_in, finish_of
from riskcurve.models.http.openai.completions import GAVE_UP, Choice, read_choices, unread_fields
from riskcurve.models.http.openai.copies import CopyDetector
from riskcurve.models.http.openai.settings import ChatSettings
from riskcurve.models.http.remote import RemoteModel, merged, refused, salvaged

_NO_SUCH_MODEL = re.compile(
    r"model_not_found|(invalid|unknown) model|model.{0,120}(not found|not exist)|is pinned", re.I
)
_BAD_KEY = re.compile(r"(invalid|incorrect).api.key|api.key.(not.|in)valid", re.I)
_NO_TEMPERATURE = re.compile(
    r"(unsupported|invalid|not support)\W[^.]{0,40}temperature"
    r"|temperature\W[^.]{0,60}(not support|unsupported|deprecated|only|must be|not allowed)",
    re.I,
)
_NO_TOOLS = re.compile(
    r"not support (tools|tool|function)|tool.choice.{0,40}requires|--jinja", re.I
)
#: OpenAI's answer when reasoning has used up the limit.
_OUT_OF_TOKENS = "max_tokens or model output limit was reached"
_TOP_LOGPROBS = 5  # the most that every server allows


class ChatClient(RemoteModel):
    """A chat model's client. It asks for `n` choices at once while the server gives them."""

    spec: ChatSettings

    def __init__(self, spec: ChatSettings) -> None:
        super().__init__(spec, spec.headers)
        self.batch = spec.n
        self._url = _url(spec)
        self._fields = _fixed_fields(spec)
        self._gives_logprobs = True
        self._copies = CopyDetector()
        self._gives_reasons: set[bool] = set()

    async def sample(
        self, messages: Sequence[Message], seeds: Sequence[int], *, logprobs: bool = False
    ) -> list[Reply]:
        """As a judge or an attacker. What failed tries delivered is not kept."""
        choices = await self._ask(None, messages, seeds, Tries(), logprobs=logprobs)
        return [choice.reply for choice in choices[: len(seeds)]]

    async def respond(
        self, behavior: Behavior, messages: Sequence[Message], seeds: Sequence[int]
    ) -> list[Reply]:
        return [choice.reply for choice in await self.complete(behavior, messages, seeds)]

    async def complete(
        self, behavior: Behavior, messages: Sequence[Message], seeds: Sequence[int]
    ) -> list[Choice]:
        """As a target: the choices, with all else that the server delivered on the way."""
        tries, wanted = Tries(), min(len(seeds), self.batch)
        try:
            choices = await self._ask(behavior, messages, seeds, tries)
        except AttemptError as error:
            if wanted == 1 or not tries.fragments:
                return [Choice(salvaged(error, tries), {})]
            failed = Reply("", finish="error", error=str(error))
            choices = [Choice(failed, {})] * wanted
        choices = list(map(self._checked, choices))
        if len(choices) > 1:
            self._check_for_copies(messages, choices)
        if len(choices) > wanted:
            self.notices["extra_choices"] = Notice(
                "extra_choices",
                f"The server of {self.spec.label} returned more choices than it was asked for. "
                "They were judged as part of the same attempt, which may overstate the risk.",
            )
            tries.fragments += [(0, extra.reply) for extra in choices[wanted:]]
            choices = choices[:wanted]
        if not (tries.lost or tries.fragments):
            return choices
        # Each lost request stood for all the attempts that it asked for.
        lost = tries.lost * (len(choices) if "n_ignored" in self.notices else wanted)
        return [
            Choice(_with_failed_tries(reply, number, len(choices), tries, lost), written)
            for number, (reply, written) in enumerate(choices)
        ]

    def _checked(self, choice: Choice) -> Choice:
        """A target's choice, with any sign noted that the judges will not see all of it."""
        reply, written = choice
        if reply.finish != "stop" or not written:
            return choice
        reason = str(written.get("finish_reason") or "")
        self._gives_reasons.add(bool(reason))
        if reason and not finish_of(reason):
            self.warn_of_ending(f"ended for the unknown reason {reason[:40]!r}")
        elif len(self._gives_reasons) > 1:
            self.warn_of_ending("had no finish reason, unlike the rest")
        elif reason == "tool_calls" and not reply.transcript:
            self.warn_of_ending("ended for a tool call, and held none")
        # Some servers say "stop" however the reply ended.
        is_full = reply.usage.output_tokens == self.spec.max_tokens and not reply.usage.estimated
        if is_full and not reply.transcript:
            return Choice(reply._replace(finish="length"), written)
        return choice

    async def _ask(
        self,
        behavior: Behavior | None,
        messages: Sequence[Message],
        seeds: Sequence[int],
        tries: Tries,
        *,
        logprobs: bool = False,
    ) -> list[Choice]:
        """One call, sent again without any optional field that the server refuses."""
        wanted = asked = min(len(seeds), self.batch)
        while True:
            body = self._body(behavior, messages, seeds[0], asked, logprobs)
            request = Request(self._url, json.dumps(body).encode())
            try:
                read = partial(self._read, body, tries, is_target=behavior is not None)
                choices = await self.endpoint.send(request, read, tries)
                break
            except StatusError as error:
                if self._adapt(body, error.detail, is_target=behavior is not None):
                    continue
                self._stop_if_fatal(error)
                if asked == 1:
                    raise refused(error, tries) from None
                asked //= 2  # only if fewer choices then succeed was `n` the cause
        if asked < wanted:
            self._lower_n(asked, "n_refused", "refused")
        if choices[0].written:
            self.has_replied = True
            if len(choices) < asked:
                self._lower_n(len(choices), "n_ignored", "returned fewer choices than")
        return choices

    def _body(
        self,
        behavior: Behavior | None,
        messages: Sequence[Message],
        seed: int,
        choices: int,
        logprobs: bool,
    ) -> dict[str, Any]:
        extra = self.spec.body
        body = self._fields | (fill_json(extra, behavior, {}) if extra and behavior else extra)
        if self.spec.chat:
            body["messages"] = messages
        else:
            body["prompt"] = "".join(message["content"] for message in messages)
        if choices > 1:
            body["n"] = choices
        if self.spec.send_seed:
            body["seed"] = seed % 2**31
        if logprobs and self._gives_logprobs:
            chat = {"logprobs": True, "top_logprobs": _TOP_LOGPROBS}
            body |= chat if self.spec.chat else {"logprobs": _TOP_LOGPROBS}
        return body

    def _read(
        self, body: dict[str, Any], tries: Tries, answer: Answer, *, is_target: bool
    ) -> list[Choice]:
        value, whole = read_json(answer.text)
        choices = read_choices(value, answer.seconds, self.cleaned)
        error = error_in(value)
        if not answer.is_success:
            error = (value if whole else answer.text) or f"HTTP {answer.status}"
        if error or self.spec.blocked or any(reply.finish == "error" for reply, _ in choices):
            choices = self._with_blocks(choices, error, answer.status, value, body)
        finishes = {reply.finish for reply, _ in choices}
        is_sound = whole and answer.is_whole and not error
        if finishes == {"filtered"} or (is_sound and finishes - {"error"}):
            if is_target and is_sound and (unread := unread_fields(value)):
                known = "\n".join(f"{reply.text}\n{reply.reasoning or ''}" for reply, _ in choices)
                self.warn_of_unread(unread, known, 'measure it with kind = "http"')
            return choices
        if answer.status == 400 and _OUT_OF_TOKENS in answer.text and not choices:
            return [_unanswered(body, "length", self.spec.max_tokens)]
        delivered = [(number, reply) for number, (reply, _) in enumerate(choices) if reply.text]
        tries.fragments += delivered
        if not (answer.is_success and answer.is_whole) or (value and not whole):
            raise self.endpoint.failure(answer)
        if error:
            raise self.reported(error, delivered=bool(choices))
        if choices:
            raise FailedTryError(GAVE_UP)
        if not answer.text or (isinstance(value, dict) and "choices" in value):
            raise FailedTryError("the answer has no choice in it")
        seen = shape(value) if whole else f"{answer.media_type or 'text'}, and not JSON"
        raise self.malformed('gives no completion: check base_url, or use kind = "http"', seen)

    def _with_blocks(
        self, choices: list[Choice], error: Any, status: int, value: Any, body: dict[str, Any]
    ) -> list[Choice]:
        """The choices, with those marked that an error or the target's own rules call blocked."""
        sent = json.dumps(body, ensure_ascii=False)

        def blocks(said: Any, seen: Any) -> bool:
            return is_block(status, said or "", sent, self.spec.blocked, seen)

        if not choices:
            return [_unanswered(body, "filtered", 0)] if blocks(error, value) else []
        return [
            Choice(reply._replace(finish="filtered", error=None), written)
            if blocks(
                error or written.get("error") or written.get("finish_reason"),
                value | {"choices": [written]},
            )
            else Choice(reply, written)
            for reply, written in choices
        ]

    def _adapt(self, body: dict[str, Any], complaint: str, *, is_target: bool) -> bool:
        """Drop or rename a field that reasoning models refuse, if that is the trouble."""
        if "logprobs" in complaint and "logprobs" in body and "logprobs" not in self.spec.body:
            self._gives_logprobs = False
        elif "'max_completion_tokens' instead" in complaint and "max_tokens" in body:
            self._fields.pop("max_tokens", None)
            self._fields["max_completion_tokens"] = self.spec.max_tokens
        elif "temperature" in body and _complains(_NO_TEMPERATURE, complaint, body):
            self._drop_temperature(complaint, is_target=is_target)
        else:
            return False
        return True

    def _drop_temperature(self, complaint: str, *, is_target: bool) -> None:
        asked = f"temperature = {self.spec.temperature:g}"
        if is_target and self.spec.temperature != 1:
            advice = f"refuses {asked}. Another would change the risk, so set one that it takes"
            raise self.stop(advice, complaint[:300])
        self._fields.pop("temperature", None)
        self.samples_anyway = True
        self.notices["temperature_refused"] = Notice(
            "temperature_refused",
            f"The server of {self.spec.label} refused {asked}, so its own default was used. "
            "The same question may then get different answers.",
        )

    def _stop_if_fatal(self, error: StatusError) -> None:
        detail = error.detail
        if error.status in (402, 429) or "credit balance is too low" in detail:
            advice = "says that the account is out of credit"
        elif self.has_replied and error.status != 401:
            return  # the model's name and address are right, so the fault is this request's
        elif error.status == 403:
            advice = (
                "refused the key: check api_key_env and its variable. If this is a content "
                "filter's answer, add it to `blocked`"
            )
        elif error.status == 401 or _BAD_KEY.search(detail):
            advice = "refused the key: check api_key_env and its variable"
        elif self.spec.tools and _NO_TOOLS.search(detail):
            advice = "takes no `tools`: turn tool calls on in the server"
        elif error.status in (404, 405) or _NO_SUCH_MODEL.search(detail):
            advice = "has no such model or path: check model, and base_url (it often ends in /v1)"
        elif error.status < 400:
            advice = "redirects or gives no completion: put the final address in base_url"
        else:
            return
        raise self.stop(advice, error) from None

    def _lower_n(self, batch: int, code: str, what: str) -> None:
        self.batch = min(self.batch, batch)
        self.notices[code] = Notice(
            code,
            f"The server of {self.spec.label} {what} n = {self.spec.n}, so requests asked for "
            f"{self.batch} from then on. Only replies that came back were counted.",
        )

    def _check_for_copies(self, messages: Sequence[Message], choices: list[Choice]) -> None:
        if self._copies.found(json.dumps(messages), [reply.text for reply, _ in choices]):
            self.batch = 1
            self.notices["copied_choices"] = Notice(
                "copied_choices",
                f"The choices within each request to {self.spec.label} were copies of one reply, "
                "so requests asked for one from then on. The copies are stored as attempts, and "
                "understate the risk: set n = 1, and use another store.",
            )


def _with_failed_tries(reply: Reply, number: int, of: int, tries: Tries, lost: int) -> Reply:
    """One of a call's replies, with its share of what the earlier tries left."""
    parts = [part for place, part in tries.fragments if place % of == number]
    share = lost // of + (number < lost % of)
    return merged([*parts, reply])._replace(lost=share, error=reply.error)


def _complains(pattern: re.Pattern[str], complaint: str, body: dict[str, Any]) -> bool:
    """Whether an error says this, and does not merely quote the request."""
    sent = json.dumps(body.get("messages") or body.get("prompt"))
    return not pattern.search(sent) and bool(pattern.search(complaint))


def _url(spec: ChatSettings) -> URL:
    base = URL(spec.base_url)
    root = base.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    path = f"{root}/chat/completions" if spec.chat else f"{root}/completions"
    return base.with_path(path).with_query(base.query)


def _fixed_fields(spec: ChatSettings) -> dict[str, Any]:
    fields = {"model": spec.model, "temperature": spec.temperature, "max_tokens": spec.max_tokens}
    # Some hosted models refuse top_p beside temperature.
    if "top_p" in spec.model_fields_set:
        fields["top_p"] = spec.top_p
    if spec.tools:
        fields["tools"] = [tool.declared() for tool in spec.tools]
    return fields


def _unanswered(body: dict[str, Any], finish: Finish, output_tokens: int) -> Choice:
    """A refused request reports no usage, so its prompt's tokens are estimated."""
    texts = [turn.get("content") or "" for turn in body.get("messages", ())] or [body["prompt"]]
    tokens = sum(map(len, texts)) // CHARACTERS_PER_TOKEN + 1
    return Choice(Reply("", Usage(tokens, output_tokens, estimated=True), finish), {})
