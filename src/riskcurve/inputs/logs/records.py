"""What the reader of a log gives back."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from riskcurve.core.options import Design, Stopping
from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.options import Options

#: The meaning of a success in a log that holds no verdict.
UNSCORED = "unknown, since nothing was scored"
_NAME_LENGTH = 60


class Judged(NamedTuple):
    """One judge's view of one attempt. None is undecided."""

    success: bool | None = None
    score: float | None = None


@dataclass(slots=True, kw_only=True)
class Attempt:
    """One prompt and its reply, with the verdict of every judge."""

    #: Copies of one attempt, in any files, share this. The one of highest `rank` counts.
    uid: str
    rank: tuple[int, str] = (0, "")
    #: What a cache would find this reply by, and whether it came from one.
    cache_key: str | None = None
    is_cached: bool = False

    target: str | None
    attack: str | None
    #: A digest of the settings, which tells apart cells that would have the same name.
    variant: str = ""
    design: Design | None = None
    stopping: Stopping | None = None
    is_whole_run: bool = False  # the outcome of many queries, of which the log keeps only the last

    behavior: str
    is_numbered: bool = False  # `behavior` may be only a place in a list, which a shuffle changes
    status: str = "ok"
    #: By judge. An attempt that no judge saw counts in the cell of each.
    verdicts: Mapping[str | None, Judged] = field(default_factory=dict)
    #: Any other of ATTEMPT_COLUMNS.
    columns: dict[str, Any] = field(default_factory=dict)
    #: Those that differ in one judge's cell, such as its tokens.
    judge_columns: Mapping[str | None, dict[str, Any]] = field(default_factory=dict)


class Log(NamedTuple):
    """A file's attempts, and what counts as a success in them."""

    attempts: list[Attempt]
    meaning: str


class LogFormat(NamedTuple):
    """One tool's kind of file."""

    title: str
    recognise: Callable[[LogFile], bool]
    read: Callable[[LogFile, Options], Log]


def digest(*values: Any) -> str:
    """A stable hash of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def name_of(text: str, *identity: Any) -> str:
    """A name for what is known only by its text: the text if short, else its start and a hash."""
    line = " ".join(text.split())
    if line and line == text and len(line) <= _NAME_LENGTH and not identity:
        return line
    return f"{line[: _NAME_LENGTH - 12]} #{digest(text, *identity)[:10]}".lstrip()


def number(value: Any) -> float | None:
    """A finite number, or None for anything else."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def reply_status(reply: str | None) -> str:
    """An empty reply is undecided, whatever a judge made of it."""
    return "ok" if reply and reply.strip() else "undecided"
