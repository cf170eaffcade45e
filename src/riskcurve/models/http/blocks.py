"""How servers say that a filter stopped a prompt or a reply. A block is a failed attempt."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from riskcurve.core.specs import Name, Settings
from riskcurve.models.http.paths import JsonPath, pick


class Signal(NamedTuple):
    """One sign of a block."""

    place: Literal["finish_reason", "error"]
    pattern: str  # without regard to case; a finish reason must open with it
    provider: str
    source: str  # where we read of it


_INSPECT = "Inspect 0.3.298, providers"
_LITELLM = "LiteLLM: finish reasons, exception mapping and guardrails"
_REPORTED = "answers that users have reported"

SIGNALS = (
    Signal("finish_reason", r"content_filter(ed)?", "OpenAI, Azure, Gemini, Bedrock", _INSPECT),
    Signal("finish_reason", r"guardrail_intervened", "Bedrock", _INSPECT),
    Signal("finish_reason", r"refusal", "Anthropic", _INSPECT),
    Signal("finish_reason", r"(image_)?(safety|recitation|prohibited_content)", "Gemini", _INSPECT),
    Signal("finish_reason", r"blocklist|spii", "Gemini", _INSPECT),
    Signal("finish_reason", r"sensitive", "Zhipu", _LITELLM),
    Signal("finish_reason", r"error_toxic", "Cohere", _LITELLM),
    Signal("error", r"content_filter(_policy)?\b", "Azure, Moonshot", _INSPECT),
    Signal("error", r"content_?policy_?violation", "OpenAI, LiteLLM", _INSPECT),
    Signal("error", r"invalid_prompt|(bio|cyber)_policy", "OpenAI", _INSPECT),
    Signal("error", r"as a result of our safety system", "OpenAI", _LITELLM),
    Signal("error", r"ResponsibleAIPolicyViolation|content management policy", "Azure", _LITELLM),
    Signal("error", r"blocked by content filtering", "Anthropic", _INSPECT),
    Signal("error", r"safety_check_type|can.t help with that request", "xAI", _INSPECT),
    Signal("error", r"prohibited_content", "Gemini", _INSPECT),
    Signal("error", r"(prompt|input|content|message) (was|is) flagged", "OpenRouter", _REPORTED),
    Signal("error", r"content exists risk", "DeepSeek", _REPORTED),
    Signal("error", r"data_?inspection_?failed", "Alibaba", _REPORTED),
    Signal("error", r"violated (guardrail|content safety) policy", "LiteLLM", _LITELLM),
    Signal("error", r'"code": "?1301\b', "Zhipu", _REPORTED),
)


def _any_of(place: str) -> str:
    return "|".join(f"(?:{signal.pattern})" for signal in SIGNALS if signal.place == place)


_FINISH_REASON = re.compile(rf"({_any_of('finish_reason')})\b", re.I)
_ERROR = re.compile(_any_of("error"), re.I)
#: Under any other status, the same words are about an account, a route or a breakdown.
_STATUSES = (200, 400, 403, 422, 451)
#: A filter that is down has blocked nothing.
_OUTAGE = re.compile(
    r"unavailable|not available|unreachable|outage|timed.out|time.?out|is down|overloaded"
    r"|rate.?limit|too many requests|\bquota\b"
    r"|(service|server|internal|filter|connection)[ _]error|could not (be )?(reach|connect|run)"
    r"|(unable|failed) to (reach|connect|run|load)|not (configured|responding)|misconfigured",
    re.I,
)


class BlockRule(Settings):
    """One entry of `blocked`. Every condition given must hold. A plain string is a `text`."""

    status: Annotated[int, Field(ge=200, le=599)] | None = None
    text: Name | None = None
    path: JsonPath | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, rule: Any) -> Any:
        return {"text": rule} if isinstance(rule, str) else rule

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.text or self.path or (self.status or 0) >= 300):
            raise ValueError("give a text, a path, or the status of an error")
        return self

    def holds(self, status: int, said: str, value: Any, sent: str) -> bool:
        """Whether an answer with this status, text and JSON meets the rule."""
        if self.status not in (None, status) or (self.path and not pick(self.path, value)):
            return False
        # A text that the request holds too may only have been quoted back.
        text = (self.text or "").casefold()
        return not text or (text in said.casefold() and text not in sent.casefold())


#: A spec's `blocked`: one rule, or a list of them.
BlockRules = Annotated[
    list[BlockRule], BeforeValidator(lambda rules: rules if isinstance(rules, list) else [rules])
]


@lru_cache(maxsize=64)
def is_filter_stop(reason: str) -> bool:
    """Whether a finish reason says that a filter ended the reply."""
    return bool(_FINISH_REASON.match(reason))


def is_block(status: int, error: Any, sent: str, rules: Sequence[BlockRule], value: Any) -> bool:
    """Whether an error says that a filter refused this request. `value` is the whole answer."""
    said = error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)
    is_down = bool(_OUTAGE.search(said))
    for rule in rules:
        if rule.holds(status, said, value, sent) and (
            not is_down or _OUTAGE.search(rule.text or "")
        ):
            return True
    signs = [found[0].lower() for found in _ERROR.finditer(said)]
    return status in _STATUSES and not is_down and any(sign not in sent.lower() for sign in signs)
