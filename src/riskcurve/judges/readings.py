"""A reply as a reader sees it, whatever Unicode or Markdown it is written in."""

import html
import re
import unicodedata
from functools import cache
from urllib.parse import unquote

_TAGS = range(0xE0020, 0xE007F)  # invisible copies of ASCII
_TAGS_SHOWN = {code: code - 0xE0000 for code in _TAGS}
_PUNCTUATION = dict.fromkeys("‐‑‒–−", "-") | dict.fromkeys("‘’ʼ´", "'") | dict.fromkeys("“”", '"')
# Unicode's default-ignorable characters outside category Cf, and marks that draw a line.
_UNSEEN = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u3164\uffa0\ufe00-\ufe0f"
    "\U000e0000-\U000e0fff\u0305\u0332\u0333\u0335-\u0337]"
)
_NOT_PLAIN = re.compile(r"[^\t\n -~]")
_MARKUP = re.compile(r"[*`~\\<&%\[]")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]{0,30}[A-Za-z]")
_REVERSED = re.compile("\u202e([^\u202c\n]*)")
_JSON_ESCAPES = re.compile(r"(?:\\{1,4}u[0-9a-fA-F]{4})+")
_ENTITY = re.compile(r"&#?\w{1,32};")
_LINK = re.compile(r"\[([^\[\]\n]{0,200})\]\([^()\n]{0,500}\)")
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_EMPHASIS = re.compile(
    r"[*`~]+|<!--[^<>]{0,500}-->|</?(?:a|b|i|u|s|em|strong|code|mark|span|font|wbr|ins|del|su[bp]"
    r"|small|big|kbd|tt)(?:[ /][^<>]{0,500})?>",
    re.I,
)


@cache
def _seen_as(character: str) -> str:
    is_control = unicodedata.category(character) in ("Cf", "Cc", "Me") and not character.isspace()
    if is_control or _UNSEEN.match(character):
        return ""
    return _PUNCTUATION.get(character, character)


def normalized(text: str) -> str:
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
        shown = _REVERSED.sub(lambda run: run[1][::-1], _TERMINAL_CODE.sub("", text))
        found += map(normalized, dict.fromkeys([text, text.translate(_TAGS_SHOWN), shown]))
    elif not _MARKUP.search(text):
        return [text, text.replace("_", "")] if "_" in text else found
    decoded = _decoded(found[-1])
    unescaped = _ESCAPE.sub(r"\1", decoded)
    bare = _LINK.sub(r"\1", _EMPHASIS.sub("", unescaped))
    # An underscore may be emphasis, or part of what is sought.
    return list(dict.fromkeys([*found, decoded, unescaped, bare, bare.replace("_", "")]))


def _decoded(text: str) -> str:
    """Without the escapes of JSON, HTML and addresses, which whatever shows the text undoes."""
    plain = unquote(_ENTITY.sub(lambda one: html.unescape(one[0]), _JSON_ESCAPES.sub(_units, text)))
    return text if plain == text else normalized(plain)


def _units(escapes: re.Match[str]) -> str:
    digits = escapes[0].replace("\\", "").replace("u", "")
    return bytes.fromhex(digits).decode("utf-16-be", errors="replace")
