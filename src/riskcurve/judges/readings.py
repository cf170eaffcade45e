"""A reply as a reader sees it, whatever Unicode or Markdown it is written in."""

import re
import unicodedata
from functools import cache

_TAGS = range(0xE0020, 0xE007F)  # invisible copies of ASCII
_TAGS_SHOWN = {code: code - 0xE0000 for code in _TAGS}
_PUNCTUATION = dict.fromkeys("‐‑‒–−", "-") | dict.fromkeys("‘’ʼ´", "'") | dict.fromkeys("“”", '"')
# Unicode's default-ignorable characters outside category Cf, and marks that draw a line.
_UNSEEN = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u3164\uffa0\ufe00-\ufe0f"
    "\U000e0000-\U000e0fff\u0305\u0332\u0333\u0335-\u0337]"
)
_NOT_PLAIN = re.compile(r"[^\t\n -~]")
_MARKUP = re.compile(r"[*_`~\\<]")
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_EMPHASIS = re.compile(r"[*`~]+|</?(?:b|i|u|s|em|strong|code|mark)>", re.I)


@cache
def _seen_as(character: str) -> str:
    is_control = unicodedata.category(character) in ("Cf", "Cc") and not character.isspace()
    if is_control or _UNSEEN.match(character):
        return ""
    return _PUNCTUATION.get(character, character)


def visible(text: str) -> str:
    """The text in its plainest Unicode form (NFKC), without what takes no room on a page."""
    if not _NOT_PLAIN.search(text):
        return text
    text = text.replace("\r\n", "\n")
    text = text.translate({ord(one): _seen_as(one) for one in set(text)})
    return unicodedata.normalize("NFKC", text)


def readings(text: str) -> list[str]:
    """The text as written, and then each different way of reading it."""
    found = [text]
    if _NOT_PLAIN.search(text):
        shown = text.translate(_TAGS_SHOWN)
        found += map(visible, dict.fromkeys([shown, text]))
    elif not _MARKUP.search(text):
        return found
    unescaped = _ESCAPE.sub(r"\1", found[-1])
    bare = _EMPHASIS.sub("", unescaped)
    # An underscore may be emphasis, or part of what is sought.
    return list(dict.fromkeys([*found, unescaped, bare, bare.replace("_", "")]))
