"""Templates, in which every value is escaped and has its invisible characters spelled out."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from riskcurve.analysis.cost.result import share
from riskcurve.analysis.evidence.shown import ShownAttempt, legible
from riskcurve.analysis.release.result import in_words, named_behaviors
from riskcurve.analysis.release.risk_check import shown
from riskcurve.core.display import count, percent

_BEFORE_A_MATCH = 40


def link(page: str, kept: Mapping[str, Any] | None = None, /, **changed: Any) -> str:
    """A page's address, relative to the token."""
    query = {k: v for k, v in {**(kept or {}), **changed}.items() if v not in (None, "")}
    return (page or "./") + (f"?{urlencode(query, quote_via=quote, safe='/')}" if query else "")


def attempt_link(one: ShownAttempt | Mapping[str, Any], **more: Any) -> str:
    """Made of the attempt's key alone, so it holds however the run grows."""
    fields = one if isinstance(one, Mapping) else vars(one)
    key = {name: fields.get(name) for name in ("cell", "behavior", "attempt", "seed", "source")}
    return link("attempt", key, **more)


def excerpt(text: str | None, length: int, around: str | None = None) -> str:
    """One line from the start of the text, or from shortly before a word that was searched for."""
    found = re.search(re.escape(around), text or "", re.IGNORECASE) if around else None
    start = max(found.start() - _BEFORE_A_MATCH, 0) if found else 0
    part = (text or "")[start : start + length]
    more = len(text or "") > start + length
    return "…" * (start > 0) + re.sub(r"[ \t\n]+", " ", part.replace("\r\n", "\n")) + "…" * more


def with_code(message: str) -> Markup:
    """One of our messages, with its `commands` set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(legible(message)))))


def _finalize(value: Any) -> Any:
    return value if isinstance(value, Markup) else "" if value is None else legible(str(value))


_TEMPLATES = Environment(
    loader=PackageLoader("riskcurve.ui.web"),
    autoescape=True,
    finalize=_finalize,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"link": link, "attempt_link": attempt_link, "named": named_behaviors}
_TEMPLATES.filters |= {
    "number": "{:,}".format,
    "of": count,
    "percent": percent,
    "share": share,
    "range": shown,
    "in_words": in_words,
    "excerpt": excerpt,
    "with_code": with_code,
    # For a form's value, which is sent back and never displayed.
    "exact": lambda value: escape(value or ""),
}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)
