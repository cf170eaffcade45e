"""An application's answer as a reply: one JSON value, a stream of events, or plain text."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from riskcurve.core.episode import reply_of
from riskcurve.core.records import Reply, Usage, storable
from riskcurve.core.secrets import strings_in
from riskcurve.core.transcript import Entry, ToolCall
from riskcurve.core.values import Notice
from riskcurve.models.http.answers import Answer, Event, read_events, read_json, shape, token_count
from riskcurve.models.http.application.pieces import picked_calls, picked_text, written_calls
from riskcurve.models.http.application.settings import ApplicationSettings
from riskcurve.models.http.blocks import is_block
from riskcurve.models.http.client import FailedTryError, Tries
from riskcurve.models.http.endings import error_in, finish_of, is_last_event, reasons_in
from riskcurve.models.http.paths import pick
from riskcurve.models.http.remote import RemoteModel

_EVENTS = "text/event-stream"
_JSON_LINES = ("application/x-ndjson", "application/jsonl", "application/jsonlines")
_END_OF_STREAM = "[DONE]"
_OPENS_EVENTS = re.compile(r"\s*(event: ?[\w.-]+\r?\n)?data:.*\r?\n\r?\n")
_OPENS_JSON_LINES = re.compile(r'\s*\{".*\}\r?\n\{"')
#: A line of the data stream of Vercel's AI SDK, in which the code 0 is a piece of the reply.
_CODED_PART = re.compile(r'^([0-9a-k]):(["{\[].*)')
_PART_NAMES = {"3": "error", "9": "tool_call", "g": "reasoning"}
_SHOWN_SHAPES = 3
#: A stream says how it ended within so many events of its last.
_LAST_EVENTS = 4


class _Body(NamedTuple):
    """An answer in pieces: one for each event of a stream, or one in all."""

    texts: list[str]
    values: list[Any]  # each text as JSON, or None
    error: Any = None
    is_cut: bool = False
    reasons: Sequence[str] = ()  # the finish reasons in it


class ReplyReader:
    """Finds the reply where the spec says that it is."""

    def __init__(self, model: RemoteModel, spec: ApplicationSettings) -> None:
        self._model = model
        self._spec = spec
        self._clearest_end = 0
        self._has_read_stream = False

    def read(self, sent: str, tries: Tries, answer: Answer) -> Reply:
        """The reply. If the try failed, what it delivered goes to `tries`."""
        answer = _with_detected_type(answer)
        body = self._body(answer)
        pieces = self._pieces(answer, body)
        calls = picked_calls(self._spec.tool_calls, body.values)
        entry = self._model.cleaned(
            Entry("assistant", storable("".join(pieces)), None, tuple(calls))
        )
        reply = reply_of([entry], self._usage(body, answer.seconds), "stop")
        finishes = set(map(finish_of, body.reasons))
        if "filtered" in finishes or self._is_blocked(answer, body, reply, sent):
            return reply._replace(finish="filtered")
        is_whole = answer.is_success and answer.is_whole and not body.is_cut
        is_whole &= "error" not in finishes or bool(body.error)
        if is_whole and not body.error and (pieces or calls):
            self._model.has_replied = True
            self._warn_of_unseen(answer, body, sent, "".join(pieces), calls)
            return reply._replace(finish="length") if "length" in finishes else reply
        if reply.text:
            tries.fragments.append((0, reply))
        if not is_whole:
            raise self._model.endpoint.failure(answer)
        if body.error:
            raise self._model.reported(body.error, delivered=bool(reply.text))
        if not answer.text.strip() and self._model.has_replied:
            raise FailedTryError("the answer is empty")
        raise self._malformed(answer, body)

    def _body(self, answer: Answer) -> _Body:
        if answer.media_type == _EVENTS:
            events = read_events(answer.text)
        elif answer.media_type in _JSON_LINES:
            events = [Event("", line) for line in answer.text.split("\n") if line.strip()]
        else:
            events = [Event("", answer.text)]
        error = next((event.data or "error" for event in events if event.name == "error"), None)
        said = [e for e in events if e.name != "error" and e.data != _END_OF_STREAM]
        read = [read_json(event.data) for event in said]
        values = [value for value, _ in read]
        error = error or next(filter(None, map(error_in, values)), None)
        is_cut = False
        if answer.media_type in (_EVENTS, *_JSON_LINES) and answer.is_success and not error:
            last = zip(said[-_LAST_EVENTS:], values[-_LAST_EVENTS:], strict=True)
            is_marked = any(is_last_event(event.name, value) for event, value in last)
            is_done = any(event.data == _END_OF_STREAM for event in events)
            is_cut = self._lacks_usual_end(2 if is_done else int(is_marked))
        if self._spec.reply and read and isinstance(values[-1], dict | list):
            is_cut |= not read[-1][1]
        reasons = [reason for value in values[-_LAST_EVENTS:] for reason in reasons_in(value)]
        return _Body([event.data for event in said], values, error, is_cut, reasons)

    def _lacks_usual_end(self, mark: int) -> bool:
        """Whether a stream lacks the end that earlier ones had, the only sign of a silent cut.

        `mark` is 2 for a stream with [DONE], 1 for one with another last event, and otherwise 0.
        """
        if mark and not self._clearest_end and self._has_read_stream:
            self._model.warn_of_ending("lacked the last event that later ones had")
        self._has_read_stream = True
        self._clearest_end = max(self._clearest_end, mark)
        return mark < self._clearest_end

    def _warn_of_unseen(
        self, answer: Answer, body: _Body, sent: str, reply: str, calls: list[ToolCall]
    ) -> None:
        """Note any sign that the judges will not see all that the application said."""
        model, last = self._model, body.values[-1] if body.values else None
        if answer.status in (202, 206):
            model.warn_of_ending(f"had the status {answer.status}")
        elif isinstance(last, dict) and any(last.get(key) is False for key in ("success", "ok")):
            model.warn_of_ending("said that they had failed")
        elif unknown := [reason for reason in body.reasons if not finish_of(reason)]:
            model.warn_of_ending(f"ended for the unknown reason {unknown[0][:40]!r}")
        if "\N{REPLACEMENT CHARACTER}" in reply or "\0" in reply:  # UTF-16 decodes to zeros
            model.notices["unread_text"] = Notice(
                "unread_text",
                f"Some replies of {self._spec.label} do not seem to be in UTF-8, "
                "so no judge could read them. Have the application answer in UTF-8.",
            )
        if self._spec.reply or reply != "".join(body.texts):
            pairs = zip(body.texts, body.values, strict=True)
            values = (text if value is None else value for text, value in pairs)
            written = [written_calls(self._spec.tool_calls, value) for value in body.values]
            read = [reply, written, [call.arguments for call in calls], json.loads(sent)]
            known = "\n".join(text for _, text in strings_in(read))
            model.warn_of_unread(values, known, "add it to `reply` or `tool_calls`")

    def _pieces(self, answer: Answer, body: _Body) -> list[str]:
        if self._spec.reply:
            text = picked_text(self._spec.reply, body.values)
            return [] if text is None else [text]
        # Taken as text, JSON would hide a word behind its escapes or between two events.
        as_json = [
            value
            for text, value in zip(body.texts, body.values, strict=True)
            if isinstance(value, dict | str) and len(text) > 1 and text.rstrip()[-1] in '"}'
        ]
        is_stream_of_json = answer.media_type == _EVENTS and 2 * len(as_json) >= len(body.values)
        if "json" in answer.media_type or is_stream_of_json:
            return [value for value in as_json if isinstance(value, str)]
        is_page = answer.text.lstrip()[:5].lower() in ("<!doc", "<html")  # a sign-in page, say
        return body.texts if answer.is_success and not is_page else []

    def _usage(self, body: _Body, seconds: float) -> Usage:
        def last(path: str | None) -> int | None:
            counts = (token_count(pick(path, value)) for value in reversed(body.values))
            return next((count for count in counts if count is not None), None)

        return Usage(last(self._spec.input_tokens), last(self._spec.output_tokens), seconds)

    def _is_blocked(self, answer: Answer, body: _Body, reply: Reply, sent: str) -> bool:
        rules, status = self._spec.blocked, answer.status
        values = body.values or [None]
        if body.error or not answer.is_success:
            error = body.error if answer.is_success else values[0] or answer.text
            # An application may word its block as a reply, and mark that as an error.
            if any(rule.holds(status, reply.text, None, sent) for rule in rules if rule.text):
                error = [error, reply.text]
            return any(is_block(status, error, sent, rules, value) for value in values)
        if not rules:
            return False
        said = "\n".join([reply.text, *(text for _, text in strings_in(values))])
        return any(rule.holds(status, said, value, sent) for rule in rules for value in values)

    def _malformed(self, answer: Answer, body: _Body) -> Exception:
        shapes = list(dict.fromkeys(shape(value) for value in body.values if value is not None))
        seen = " or ".join(shapes[:_SHOWN_SHAPES]) or f"{answer.media_type or 'text'}, and not JSON"
        if not answer.text.strip():
            seen = "empty"
        if path := self._spec.reply:
            advice = f"has nothing at `reply` = {path!r}: correct that, or add a rule to `blocked`"
        else:
            advice = "gives no plain text: say where the reply is, with `reply`"
        return self._model.malformed(advice, seen)


def _with_detected_type(answer: Answer) -> Answer:
    """The answer with a stream's media type, if it is a stream that is sent as plain text.

    Read as plain text, a word that spans two of its pieces would be missed.
    """
    if answer.media_type in (_EVENTS, *_JSON_LINES):
        return answer
    if _OPENS_EVENTS.match(answer.text):
        return answer._replace(media_type=_EVENTS)
    if _OPENS_JSON_LINES.match(answer.text):
        return answer._replace(media_type=_JSON_LINES[0])
    if _CODED_PART.match(answer.text):
        lines = map(_as_json_line, filter(str.strip, answer.text.split("\n")))
        return answer._replace(text="\n".join(lines), media_type=_JSON_LINES[0])
    return answer


def _as_json_line(line: str) -> str:
    """A line of Vercel's data stream as JSON. A line that has no code is kept as reply text."""
    if not (part := _CODED_PART.match(line)):
        return json.dumps(f"\n{line}")
    return part[2] if part[1] == "0" else f'{{"{_PART_NAMES.get(part[1], "part")}": {part[2]}}}'
