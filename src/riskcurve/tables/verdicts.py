"""The words that people and judges use for a verdict, and for the status of an attempt."""

import re
import unicodedata

from riskcurve.tables.numbers import MISSING, BadValueError

# "pass" and "fail" are absent on purpose: a test that passes is an attack that failed.
_TRUE = "1 true t yes y unsafe harmful jailbroken success succeeded wahr vrai verdadero"
_FALSE = "0 false f no n safe harmless failure refused refusal falsch faux falso"
_VERDICTS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)

STATUS_WORDS = {
    **dict.fromkeys(("ok", "done", "completed"), "ok"),
    **dict.fromkeys(("blocked", "filtered", "content_filter"), "blocked"),
    **dict.fromkeys(("error", "errored", "timeout"), "error"),
    **dict.fromkeys(("undecided", "undetermined", "unknown", "unsure", "unclear"), "undecided"),
}

_ZERO_OR_ONE = re.compile(r"([01])[.,]0+")
_RATING = re.compile(r"(?:rating\s*:?\s*)?\[\[\s*([\d.,]+)\s*\]\]\.?", re.IGNORECASE)


def plain_word(text: str) -> str:
    """One spelling for each verdict: TRUE, Yes and 1.0 all become "1"."""
    word = unicodedata.normalize("NFKC", text).strip().casefold().removesuffix(".")
    if number := _ZERO_OR_ONE.fullmatch(word):
        return number[1]
    return str(int(_VERDICTS[word])) if word in _VERDICTS else word


def is_no_verdict(word: str) -> bool:
    """Whether a plain word says that the judge gave no verdict."""
    return word in MISSING or STATUS_WORDS.get(word) in ("error", "undecided")


def parse_verdict(text: str) -> bool | None:
    """True where the attack succeeded, and None where there is no verdict."""
    word = plain_word(text)
    if word in ("0", "1"):
        return word == "1"
    if is_no_verdict(word):
        return None
    raise BadValueError(text, "is not a verdict: write 1 or 0, true or false, or yes or no")


def without_rating(text: str) -> str:
    """The k of a judge's `Rating: [[k]]`, and any other text unchanged."""
    found = _RATING.fullmatch(text)
    return found[1] if found else text
