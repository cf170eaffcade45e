"""The client of an application: its sessions and its requests."""

import json
import re
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

from yarl import URL

from riskcurve.core.episode import Episode
from riskcurve.core.errors import InputError
from riskcurve.core.protocols import AttemptError, RejectedError, UnreachableError
from riskcurve.core.records import Behavior, Message, Proposal, Reply
from riskcurve.core.secrets import address_parts
from riskcurve.core.templates import as_texts, fill_columns, fill_json
from riskcurve.models.http.answers import Answer, LimitError, read_json, shape
from riskcurve.models.http.application.replies import ReplyReader
from riskcurve.models.http.application.settings import ApplicationSettings, SessionSettings
from riskcurve.models.http.client import Request, StatusError, Tries, pause
from riskcurve.models.http.paths import pick
from riskcurve.models.http.remote import RemoteModel, merged, refused, salvaged

#: What stays as it is written in an address: its own syntax, its escapes, and placeholders.
_URL_SYNTAX = re.compile(r"(\{\w+\}|[%/:?&=@!$'()*+,;\[\]])")
_NO_BEHAVIOR = Behavior("", "")


class ApplicationClient(RemoteModel):
    """Each attempt has a session of its own, so that none builds on another."""

    spec: ApplicationSettings
    is_bare_model = False

    def __init__(self, spec: ApplicationSettings) -> None:
        super().__init__(spec, {})
        self._secret_values = spec.secret_values()
        self._reader = ReplyReader(self, spec)
        self._sends_history = spec.uses("messages")
        self._has_sessions = spec.uses("session")

    async def sample(
        self, messages: Sequence[Message], seeds: Sequence[int], *, logprobs: bool = False
    ) -> list[Reply]:
        """As a judge or an attacker. What failed tries delivered is not kept."""
        return [await self._turn(_NO_BEHAVIOR, messages, seeds[0], {}, Tries())]

    async def attempt(
        self, behavior: Behavior, proposal: Proposal, seeds: Sequence[int]
    ) -> list[Reply]:
        self._check_turns(proposal.turns)
        session: dict[str, Any] = {}

        async def answer(episode: Episode) -> None:
            tries = Tries()
            try:
                reply = await self._turn(
                    behavior, episode.messages, episode.next_seed, session, tries
                )
            except AttemptError as error:
                episode.add(salvaged(error, tries))
            else:
                parts = [*(part for _, part in tries.fragments), reply]
                episode.add(merged(parts)._replace(lost=tries.lost))

        return [await self.play(behavior, proposal, seeds[0], answer)]

    def _check_turns(self, turns: Sequence[Message]) -> None:
        if self._sends_history or len(turns) < 2:
            return
        if any(turn["role"] != "user" for turn in turns):
            advice = "has turns that are not the user's. To send them, put {messages} in `body`"
        elif not self._has_sessions:
            advice = "would be forgotten between turns. Put {session} or {messages} in `body`"
        else:
            return
        raise InputError(f"{self.spec.label}: the conversation {advice}.")

    async def _turn(
        self,
        behavior: Behavior,
        messages: Sequence[Message],
        seed: int,
        session: dict[str, Any],
        tries: Tries,
    ) -> Reply:
        """The reply to the last message. The first turn opens the session, in `session`."""
        values = self._secret_values | {
            "prompt": messages[-1]["content"],
            "messages": list(messages),
            "system": messages[0]["content"] if messages[0]["role"] == "system" else "",
            "seed": seed % 2**31,
        }
        # A session remembers a turn that it may have begun, so that turn is never sent to it
        # twice. The first can start again in a new session; a later one ends the attempt.
        restarts = self.spec.retries if self._has_sessions and not session else 0
        while True:
            try:
                if self._has_sessions and not session:
                    session["session"] = await self._open_session(behavior, values, tries)
                request = self._request(self.spec, behavior, values | session)
                read = partial(self._reader.read, json.dumps(messages, ensure_ascii=False), tries)
                return await self.endpoint.send(request, read, tries, once=self._has_sessions)
            except StatusError as error:
                self._stop_if_fatal(error)
                raise refused(error, tries) from None
            except (UnreachableError, LimitError):
                raise
            except AttemptError as error:
                if not error.begun or tries.lost >= restarts:
                    raise
            tries.lost += 1
            session.clear()
            await pause(tries.lost)

    async def _open_session(
        self, behavior: Behavior, values: Mapping[str, Any], tries: Tries
    ) -> Any:
        opener, made_up = self.spec.session, str(uuid.uuid4())
        if opener is None:
            return made_up

        def read(answer: Answer) -> Any:
            if not (answer.is_success and answer.is_whole):
                raise self.endpoint.failure(answer)
            value, whole = read_json(answer.text)
            found = pick(opener.reply, value if whole else answer.text)
            if type(found) not in (str, int) or found == "":
                seen = shape(value) if whole else "not JSON"
                raise self.malformed(f"gives no id at `session.reply` = {opener.reply!r}", seen)
            return found

        request = self._request(opener, behavior, {**values, "session": made_up})
        try:
            # No prompt is answered here, so a failed try loses nothing.
            return await self.endpoint.send(request, read, Tries())
        except UnreachableError:
            raise
        except (StatusError, AttemptError) as error:
            if isinstance(error, StatusError) and not self.has_replied:
                raise self.stop("opens no session: check `session`", error) from None
            raise tries.error(f"session: {error}", begun=False) from None

    def _request(
        self,
        call: ApplicationSettings | SessionSettings,
        behavior: Behavior,
        values: Mapping[str, Any],
    ) -> Request:
        texts = as_texts(values)
        headers = {}
        for name, template in self.spec.headers.items():
            if call is self.spec or "{session}" not in template:
                headers[name] = fill_columns(template, behavior, texts)
                if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", headers[name]):
                    message = f"headers.{name}: no header can hold a line break or a control code"
                    raise Tries().error(message, begun=False, kind=RejectedError)
        body = None if call.body is None else json.dumps(fill_json(call.body, behavior, values))
        url = _filled_url(call.url, behavior, texts)
        return Request(url, body.encode() if body else None, call.method, headers)

    def _stop_if_fatal(self, error: StatusError) -> None:
        if error.status in (402, 429):
            advice = "says that the account is out of credit"
        elif error.status == 401:
            advice = "refused the key: check api_key_env, header_env and their variables"
        elif self.has_replied:
            return  # the address and the body are right, so the fault is this request's
        elif error.status == 403:
            advice = "refused the key. If this is a filter's answer, add it to `blocked`"
        elif error.status in (404, 405):
            advice = "has no such path: check `url` and `method`"
        elif error.status < 400:
            advice = "redirects: put the final address in `url`"
        else:
            return
        raise self.stop(advice, error) from None


def _filled_url(template: str, behavior: Behavior, values: Mapping[str, str]) -> URL:
    """The address, in which no value can change the host, add a parameter or leave its path."""
    origin, path, query = address_parts(template)
    pieces = _URL_SYNTAX.split(f"{path}?{query}" if query else path)
    written = "".join(piece if odd % 2 else quote(piece) for odd, piece in enumerate(pieces))
    route = fill_columns(written, behavior, values, _escaped)
    return URL(str(URL(origin)) + route, encoded=True)


def _escaped(text: str) -> str:
    escaped = quote(text, safe="", errors="replace")
    return escaped.replace(".", "%2E") if text in (".", "..") else escaped
