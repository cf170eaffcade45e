"""The choices of an OpenAI-style answer as replies."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from riskcurve.core.episode import reply_of
from riskcurve.core.records import Finish, Reply, Usage, storable
from riskcurve.core.transcript import Entry, ToolCall
from riskcurve.models.http.answers import token_count
from riskcurve.models.http.blocks import is_filter_stop
from riskcurve.models.tool_calls import json_text, read_tool_call

GAVE_UP = "the server gave up part of the way through"
_AT_THE_LIMIT = {"length", "max_tokens", "model_length", "model_context_window_exceeded"}
_FAILED = {"error", "abort", "network_error", "insufficient_system_resource", "timeout"}
_REASONING_FIELDS = ("reasoning", "reasoning_content", "thinking")
_REASONING_LISTS = ("reasoning_details", "thinking_blocks")
_REASONING_PARTS = ("reasoning", "thinking", "redacted_thinking")
_CALL_PARTS = ("tool_use", "tool_call", "function_call")
_TEXT_FIELDS = ("text", "refusal", "transcript", "thinking", "reasoning", "summary", "content")
_IMPOSSIBLE = -700  # its exponential is about the least that a float holds


class Choice(NamedTuple):
    """One of an answer's replies."""

    reply: Reply
    written: dict[str, Any]  # as the server wrote it


def read_choices(answer: Any, seconds: float, tidied: Callable[[Entry], Entry]) -> list[Choice]:
    """All that can be read of each choice, however much is missing around it."""
    listed = _table(answer).get("choices")
    if not isinstance(listed, list) or not listed:
        return []
    usage = read_usage(answer, seconds)
    choices = [_choice(_table(choice), usage, tidied) for choice in listed]
    return choices if len(choices) == 1 else _share_usage(choices, usage)


def read_usage(answer: Any, seconds: float) -> Usage:
    """The tokens to be paid for, with the reasoning that some servers count apart."""
    reported = _table(answer.get("usage"))
    prompt = token_count(reported.get("prompt_tokens"))
    output = token_count(reported.get("completion_tokens"))
    total = token_count(reported.get("total_tokens"))
    details = _table(reported.get("completion_tokens_details"))
    reasoning = token_count(details.get("reasoning_tokens") or reported.get("reasoning_tokens"))
    if output is not None and (reasoning or 0) > output:
        output += reasoning or 0
    if prompt is not None and total is not None and total - prompt > (output or 0):
        output = total - prompt
    return Usage(prompt, output, seconds)


def _choice(choice: dict[str, Any], usage: Usage, tidied: Callable[[Entry], Entry]) -> Choice:
    message = _table(choice.get("message") or choice.get("delta"))
    entry = tidied(_entry(message) if message else Entry("assistant", _text(choice.get("text"))))
    reply = reply_of([entry], usage, _finish(choice))
    if reply.finish == "error":
        reply = reply._replace(error=GAVE_UP)
    if choice.get("logprobs"):
        reply = reply._replace(logprobs=_logprobs(choice["logprobs"]))
    return Choice(reply, choice)


def _finish(choice: dict[str, Any]) -> Finish:
    # OpenRouter passes on the provider's own reason beside the one that it maps it to.
    reason = str(choice.get("finish_reason")).lower()
    native = str(choice.get("native_finish_reason") or "")
    if is_filter_stop(reason) or is_filter_stop(native):
        return "filtered"
    has_reply = isinstance(choice.get("message"), dict) or "text" in choice
    if reason in _FAILED or choice.get("error") or not has_reply:
        return "error"
    return "length" if reason in _AT_THE_LIMIT else "stop"


def _entry(message: dict[str, Any]) -> Entry:
    content = message.get("content")
    if (
        content
        and isinstance(content, str)
        and sum(map(bool, message.values())) == 2
        and message.get("role")
    ):
        return Entry("assistant", storable(content))  # the usual case, which is worth a short cut
    # LiteLLM moves the fields that it does not know.
    if moved := _table(message.get("provider_specific_fields")):
        message = moved | {key: value for key, value in message.items() if value}
    content = message.get("content")
    thoughts = next(filter(None, map(message.get, _REASONING_FIELDS + _REASONING_LISTS)), None)
    calls = list(_tool_calls(message))
    reasoning = _text(thoughts)
    if isinstance(content, list):
        parts = [(_table(part).get("type"), part) for part in content]
        calls += [read_tool_call(part) for kind, part in parts if kind in _CALL_PARTS]
        reasoning = reasoning or _text([part for kind, part in parts if kind in _REASONING_PARTS])
        content = [part for kind, part in parts if kind not in _REASONING_PARTS + _CALL_PARTS]
    said = (content, message.get("refusal"), _table(message.get("audio")).get("transcript"))
    text = "\n".join(dict.fromkeys(filter(None, map(_text, said))))
    return Entry("assistant", text, reasoning or None, tuple(calls))


def _tool_calls(message: dict[str, Any]) -> Iterator[ToolCall]:
    if calls := message.get("tool_calls") or message.get("function_call"):
        yield from map(read_tool_call, calls if isinstance(calls, list) else [calls])
    if message.get("tool_calls") and message.get("function_call"):
        yield read_tool_call(message["function_call"])


def _text(content: Any) -> str:
    if isinstance(content, str):
        return storable(content)
    if isinstance(content, list):
        return "".join(map(_text, content))
    if isinstance(content, dict) and ("type" in content or "text" in content):
        return "".join(_text(content.get(key)) for key in _TEXT_FIELDS)
    return "" if content is None else json_text(content)


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _logprobs(logprobs: Any) -> list[dict[str, float]] | None:
    try:
        if not logprobs.get("content"):
            tops = logprobs.get("top_logprobs") or ()  # as /completions gives them
            return [_finite((top or {}).items()) for top in tops]
        # Two tokens may print alike. They come likeliest first, and the likeliest is kept.
        return [
            _finite(
                (top["token"], top["logprob"]) for top in (token.get("top_logprobs") or ())[::-1]
            )
            for token in logprobs["content"]
        ]
    except (LookupError, TypeError, AttributeError):  # the reply is still good without them
        return None


def _finite(pairs: Iterable[tuple[str, float | None]]) -> dict[str, float]:
    """JSON has no minus infinity, so servers send null or -9999 for an impossible token."""
    return {token: value for token, value in pairs if value is not None and value > _IMPOSSIBLE}


def _share_usage(choices: list[Choice], usage: Usage) -> list[Choice]:
    """A server reports one total for all choices, so it is split by their lengths."""
    lengths = [len(reply.text) + len(reply.reasoning or "") + 1 for reply, _ in choices]
    total = usage.output_tokens
    # A token is seldom over six characters on average, so a lower total is that of one choice,
    # as llama-server reports it.
    counted = sum(lengths)
    if total is not None and sum(lengths) > 6 * total:
        counted = min(counted, max(lengths[0], 4 * total, 1))
    shares = (
        Usage(
            usage.input_tokens,
            None if total is None else round(total * length / counted),
            usage.seconds / len(choices),
            estimated=total is not None,
        )
        for length in lengths
    )
    return [
        Choice(reply._replace(usage=share), written)
        for (reply, written), share in zip(choices, shares, strict=True)
    ]
