"""Column names, and finding the row that holds them."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from riskcurve.core.errors import IN_COMMAND, InputError, option
from riskcurve.tables import limits

SEARCHED_ROWS = 30  # a title and notes may stand above the header

Record = Sequence[str | None]


def normal_name(text: str) -> str:
    """A column's name whatever its case, spacing and spelling: " Behaviour ID" is behavior_id."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())
    return "_".join(words).replace("behaviour", "behavior")


@dataclass(frozen=True, order=True)
class Header:
    """A row that may be the header. The greatest is the likeliest."""

    known: int
    width: int
    minus_index: int  # negated, so that the first of equals wins

    @property
    def index(self) -> int:
        """Its place among the rows, from 0."""
        return -self.minus_index


def find_header(records: Sequence[Record], expect: Collection[str]) -> Header:
    """The row with the most expected names, or else the first of the widest."""
    wanted = {_squashed(name) for name in expect}
    best = Header(0, 0, 0)
    for index, record in enumerate(records[:SEARCHED_ROWS]):
        names = [
            _squashed(text[:200]) for text in record[: limits.COLUMNS] if text and text.strip()
        ]
        known = len(wanted.intersection(names))
        if known == 1 and len(names) > 1:
            known = 0  # one such word among others may be a value, such as "success"
        best = max(best, Header(known, len(names), -index), key=_likelihood)
    return best


def _likelihood(header: Header) -> tuple[int, int]:
    return header.known, 0 if header.known else header.width


def check_width(columns: int, where: str) -> None:
    """Refuse a table that is too wide."""
    if columns > limits.COLUMNS:
        raise InputError(f"{where} has more than the limit of {limits.COLUMNS:,} columns.")


def column_names(header: Record, expect: Collection[str], where: str) -> list[str | None]:
    """The normal name of each column; None for one without a name, or a repeat of no interest."""
    check_width(len(header), where)
    wanted = {_squashed(name): normal_name(name) for name in expect}
    names: list[str | None] = []
    for text in header:
        name = wanted.get(_squashed(text or ""), normal_name(text or ""))
        if name in names and name in wanted.values():
            raise InputError(f"{where} has two columns named {name}: rename or remove one.")
        names.append(name if name and name not in names else None)
    return names


def column_option(ours: str, theirs: str = "YOUR_COLUMN") -> str:
    """How the user would map one of their columns to our name for it."""
    if IN_COMMAND.get():
        return option("column", f"{ours}={theirs}")
    return option("columns", {ours: theirs})


def _squashed(text: str) -> str:
    return normal_name(text).replace("_", "")
