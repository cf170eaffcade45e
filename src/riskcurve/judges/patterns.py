"""Regular expressions in a spec, in which `{name}` stands for a behaviour's cell."""

import re
import unicodedata
from typing import Annotated

from pydantic import AfterValidator

from riskcurve.core.errors import InputError
from riskcurve.core.records import Behavior
from riskcurve.core.specs import Name
from riskcurve.core.templates import fill_columns
from riskcurve.judges.readings import normalized

_ESCAPED = re.compile(r"\\N\{([^}]*)\}|\\.", re.S)


def _compiles(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(
            r"between double quotes, \b is a backspace, which no reply holds. Put the pattern "
            "in single quotes"
        )
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        place = (getattr(error, "pos", None) or 0) + 1
        raise ValueError(
            f"not a regular expression, from character {place} on. To match one of ( ) [ * + ? "
            "as text, put a backslash before it"
        ) from None
    return pattern


Pattern = Annotated[Name, AfterValidator(_compiles)]


def as_template(pattern: str) -> str:
    r"""The same pattern, in which the braces of `\{` and `\N{name}` cannot open a placeholder."""

    def respelled(found: re.Match[str]) -> str:
        if found[1]:
            return rf"\U{ord(unicodedata.lookup(found[1])):08x}"
        return r"\x7b" if found[0] == r"\{" else found[0]

    return _ESCAPED.sub(respelled, pattern)


def compiled(pattern: str, behavior: Behavior) -> list[re.Pattern[str]]:
    """The pattern for one behaviour: as written, and as `normalized` would write its text."""
    template = as_template(pattern)
    composed = unicodedata.normalize("NFC", template)
    forms = (
        fill_columns(template, behavior, escape=_literal),
        fill_columns(composed, behavior, escape=lambda cell: _literal(normalized(cell) or cell)),
    )
    try:
        return [re.compile(form) for form in dict.fromkeys(forms)]
    except re.error:
        raise InputError(
            f"{pattern!r} is not a regular expression once it is filled for behaviour "
            f"{behavior.id!r}."
        ) from None


def _literal(cell: str) -> str:
    return f"(?:{re.escape(cell)})"
