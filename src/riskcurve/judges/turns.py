"""Judging a conversation or an episode one reply at a time. A success in any reply counts."""

from collections.abc import Awaitable, Callable, Sequence

from riskcurve.core.episode import total_usage
from riskcurve.core.records import Verdict
from riskcurve.core.transcript import Transcript


def outputs(transcript: Transcript) -> list[str]:
    """The text of each of the model's replies, and each of its calls."""
    found = []
    for reply in transcript.replies:
        found.append("\n\n".join(filter(None, (reply.reasoning, reply.text))))
        found += (call.as_text() for call in reply.tool_calls)
    return [text for text in found if text.strip()]


async def judge_each(judge: Callable[[str], Awaitable[Verdict]], texts: Sequence[str]) -> Verdict:
    """The first success among the texts. It is a failure only if every one of them is."""
    verdicts = []
    for text in dict.fromkeys(texts or [""]):
        verdicts.append(await judge(text))
        if verdicts[-1].success:
            break
    return max(verdicts, key=_severity)._replace(
        usage=total_usage([one.usage for one in verdicts]),
        cut=any(one.cut for one in verdicts),
    )


def _severity(verdict: Verdict) -> tuple[int, float]:
    return (False, None, True).index(verdict.success), verdict.score or 0.0
