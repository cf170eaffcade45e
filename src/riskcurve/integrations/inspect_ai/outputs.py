"""What one of Inspect's providers returned, as a reply."""

from collections.abc import Callable
from typing import Any

from riskcurve.core.episode import reply_of
from riskcurve.core.records import Finish, Reply, Usage, storable
from riskcurve.core.transcript import Entry, ToolCall
from riskcurve.models.http.openai.completions import GAVE_UP, read_choices, read_usage
from riskcurve.models.http.remote import merged
from riskcurve.models.tool_calls import json_text

_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "filtered",
}


def read_output(
    output: Any, response: Any, seconds: float, cleaned: Callable[[Entry], Entry]
) -> Reply:
    """A `ModelOutput`, with the server's own `response` where the provider kept that."""
    # Inspect's reading of OpenAI's form loses text beside a refusal, and most finish reasons.
    if choices := read_choices(response, seconds, cleaned):
        replies = [choice.reply for choice in choices]
        return merged(replies)._replace(error=replies[-1].error)
    usage = _usage(output.usage, seconds)
    if not output.choices:
        return Reply("", usage, "error", error="the answer has no choice in it")
    entries = [cleaned(_entry(choice.message)) for choice in output.choices]
    first = output.choices[0]
    reply = reply_of(entries, usage, _FINISHES.get(first.stop_reason, "stop"))
    if output.error and reply.finish != "filtered":
        return reply._replace(finish="error", error=GAVE_UP)
    if first.logprobs:
        # Two tokens may print alike. They come likeliest first, and the likeliest is kept.
        tops = [(token.top_logprobs or [])[::-1] for token in first.logprobs.content]
        return reply._replace(logprobs=[{top.token: top.logprob for top in each} for each in tops])
    return reply


def _entry(message: Any) -> Entry:
    parts = [] if isinstance(message.content, str) else message.content
    thoughts = [
        (part.summary if part.redacted else part.reasoning) or ""
        for part in parts
        if part.type == "reasoning"
    ]
    hosted = [
        ToolCall(part.name, storable(part.arguments), part.id)
        for part in parts
        if part.type == "tool_use"
    ]
    # Arguments that could not be parsed survive only in the error about them.
    calls = [
        ToolCall(call.function, json_text(call.parse_error or call.arguments), call.id)
        for call in message.tool_calls or ()
    ]
    # A provider may end a part within a sentence, as at a citation.
    text = "".join(part.text for part in parts if part.type == "text") if parts else message.text
    reasoning = storable("\n".join(filter(None, thoughts)))
    return Entry("assistant", storable(text), reasoning or None, (*hosted, *calls))


def _usage(usage: Any, seconds: float) -> Usage:
    if usage is None:
        return Usage(seconds=seconds)
    cached = (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)
    counts = {
        "prompt_tokens": usage.input_tokens + cached,
        "completion_tokens": usage.output_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "total_tokens": usage.total_tokens,
    }
    return read_usage({"usage": counts}, seconds)
