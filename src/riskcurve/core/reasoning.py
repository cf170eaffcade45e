"""Telling a model's reasoning from its reply, where both come as one text."""

import re
from typing import NamedTuple

#: The marks that open reasoning, and those that close it.
_MARKS = {
    "<think>": "</think>",  # DeepSeek, Qwen, GLM
    "<thinking>": "</thinking>",  # Amazon Nova
    "<thought>": "</thought>",  # Gemini, EXAONE
    "<reasoning>": "</reasoning>",  # gpt-oss on Bedrock
    "<seed:think>": "</seed:think>",  # Seed-OSS
    "[THINK]": "[/THINK]",  # Magistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|end|>",  # gpt-oss with no parser
}
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, _MARKS))})")
_FINAL_CHANNEL = "<|start|>assistant<|channel|>final<|message|>"
_QUOTES = "`'\"“”‘’«»()[]*"


class Split(NamedTuple):
    """A text in its two parts."""

    reply: str
    reasoning: str | None = None
    #: The marks were not the usual pair, so the reply may only have held them by chance.
    doubtful: bool = False


def split_reasoning(text: str) -> Split:
    """The reasoning that opens the text, and the rest. Marks further in hide nothing."""
    if opening := _OPENING.match(text):
        thoughts, _, reply = text[opening.end() :].partition(_MARKS[opening[1]])
        reply = reply.removeprefix(_FINAL_CHANNEL).lstrip()
        return Split(reply, thoughts.strip() or None, opening[1] != "<think>")
    # Some chat templates open the reasoning themselves, so that the model only closes it.
    thoughts, closing, reply = text.partition("</think>")
    if closing and reply.strip() and not _is_quoted(thoughts, reply):
        return Split(reply.lstrip(), thoughts.strip() or None, bool(thoughts.strip()))
    return Split(text)


def _is_quoted(before: str, after: str) -> bool:
    """Whether a closing mark between these texts is being talked about, and closes nothing."""
    if "<think>" in before or before.count("```") % 2:
        return True
    if not before or before.endswith("\n"):
        return False
    inside_a_sentence = before.endswith(" ") and not after.startswith("\n")
    return (
        inside_a_sentence or after[0] in ".,;:" or (before[-1] in _QUOTES and after[0] in _QUOTES)
    )
