"""What a cell's evidence leaves unseen. The gate decides on these, and never on a warning."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

GapKind = Literal[
    "untried",  # behaviours, probes or attacks that were to be tried and have no attempt
    "unfinished",  # the run stopped short, or its log did, so attempts are missing
    "lost",  # tries that may have been answered, whose answer nobody saw; a later try replaced them
    "cut",  # replies that ended at the limit on tokens
    "cut_for_judge",  # replies of which the judge saw only part
    "unreached",  # episodes in which the agent never saw the attack's text
    "reused",  # attempts whose prompt came round again in a list
]

#: The `detail` of the gap for an unfinished run. Unlike a log that was cut off, such a run still
#: lists all its behaviours.
PLANNED = "planned attempts"


@dataclass(frozen=True)
class Gap:
    """One kind of thing that was not seen."""

    kind: GapKind
    count: int | None = None  # None: there are some, but nobody knows how many
    detail: str = ""  # what was counted, where the kind does not say: "behaviours", "probes"


def gaps_as_text(gaps: Iterable[Gap]) -> str:
    """For the `gaps` column of an export."""
    return json.dumps([vars(gap) for gap in gaps])


def gaps_from_text(text: str) -> tuple[Gap, ...]:
    """The inverse of `gaps_as_text`. Anything else raises ValueError."""
    try:
        gaps = tuple(Gap(**fields) for fields in json.loads(text))
    except (TypeError, RecursionError):
        raise ValueError("not a list of gaps") from None
    for gap in gaps:
        if gap.kind not in get_args(GapKind) or not isinstance(gap.count, int | None):
            raise ValueError("not a list of gaps")
    return gaps
