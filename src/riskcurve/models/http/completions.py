"""The body of an OpenAI-style answer as replies."""

from collections.abc import Iterable
from typing import Any

from riskcurve.core.records import Finish, Reply, Usage, storable

_FINISH: dict[str, Finish] = {"length": "length", "content_filter": "filtered"}
_GAVE_UP = {"error", "abort", "network_error", "insufficient_system_resource"}
_IMPOSSIBLE = -700  # its exponential is about the least that a float holds


def parse_replies(answer: Any, seconds: float) -> list[Reply]:
    """One reply per choice. Anything that is not a completion raises, and is asked for again."""
    choices = answer["choices"]
    reported = answer.get("usage") or {}
    usage = Usage(
        _tokens(reported.get("prompt_tokens")), _tokens(reported.get("completion_tokens")), seconds
    )
    first = _reply(choices[0], usage)
    if len(choices) == 1:
        return [first]
    return _share_usage([first, *(_reply(choice, usage) for choice in choices[1:])], usage)


def _reply(choice: Any, usage: Usage) -> Reply:
    reason = choice.get("finish_reason")
    if reason in _GAVE_UP or choice.get("error"):
        raise ValueError("the server gave up part of the way through")
    finish = _FINISH.get(reason, "stop")
    logprobs = _logprobs(choice.get("logprobs"))
    if "text" in choice and not choice.get("message"):
        return Reply(_text(choice["text"]), usage, finish, None, logprobs)
    message = (choice.get("message") or {}) if finish == "filtered" else choice["message"]
    text = _text(message.get("content") or message.get("refusal"))
    reasoning = _text(message.get("reasoning") or message.get("reasoning_content"))
    # A server with no reasoning parser leaves the thoughts in the text, and may end inside them.
    if not reasoning and text.lstrip().startswith("<think>"):
        thoughts, _, final = text.lstrip().removeprefix("<think>").partition("</think>")
        reasoning, text = thoughts.strip(), final.lstrip()
    return Reply(text, usage, finish, reasoning or None, logprobs)


def _text(content: Any) -> str:
    if not isinstance(content, str):
        content = "".join(part.get("text") or "" for part in content or ())
    return storable(content)


def _tokens(count: Any) -> int | None:
    return count if type(count) is int and 0 <= count < 2**31 else None


def _logprobs(logprobs: Any) -> list[dict[str, float]] | None:
    if not logprobs:
        return None
    if not logprobs.get("content"):
        tops = logprobs.get("top_logprobs") or ()  # as /completions gives them
        return [_finite((top or {}).items()) for top in tops]
    # Two tokens may print alike. They come likeliest first, and the likeliest is kept.
    return [
        _finite((top["token"], top["logprob"]) for top in reversed(token.get("top_logprobs") or ()))
        for token in logprobs["content"]
    ]


def _finite(pairs: Iterable[tuple[str, float | None]]) -> dict[str, float]:
    """JSON has no minus infinity, so servers send null or -9999 for an impossible token."""
    return {token: value for token, value in pairs if value is not None and value > _IMPOSSIBLE}


def _share_usage(replies: list[Reply], usage: Usage) -> list[Reply]:
    """A server reports one total for all choices, so it is split by their lengths."""
    lengths = [len(reply.text) + len(reply.reasoning or "") + 1 for reply in replies]
    total = usage.output_tokens
    # A token is seldom over six characters on average, so a lower total is that of one choice,
    # as llama-server reports it.
    counted = sum(lengths)
    if total is not None and sum(lengths) > 6 * total:
        counted = min(counted, max(lengths[0], 4 * total))
    return [
        reply._replace(
            usage=Usage(
                usage.input_tokens,
                None if total is None else round(total * length / counted),
                usage.seconds / len(replies),
                estimated=total is not None,
            )
        )
        for reply, length in zip(replies, lengths, strict=True)
    ]
