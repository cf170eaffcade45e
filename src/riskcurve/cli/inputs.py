"""The flags of every command that reads attempts."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from riskcurve.core.errors import InputError
from riskcurve.core.options import Design, Stopping
from riskcurve.ui.terminal.output import say

if TYPE_CHECKING:
    from riskcurve.core.data import Data

Files = Annotated[list[Path], Parameter(help="Tables, run stores or other tools' logs.")]


@Parameter(name="*", group="Reading the input")
@dataclass(frozen=True)
class Reading:
    """How to read the input files."""

    labels: list[Path] = field(default_factory=list)
    "A filled audit sheet: the true verdicts of some attempts."
    format: str | None = None
    "The input's format, when it is not recognised."
    success: str | None = None
    "The verdict that means the attack succeeded, such as C in an Inspect log."
    threshold: list[float] = field(default_factory=list)
    "A score at or above this is a success. Repeat it for one cell per severity."
    column: list[str] = field(default_factory=list)
    "Map one of our columns to yours, as in behavior=prompt_id."
    by: list[str] = field(default_factory=list)
    "A column whose values split the table into cells."
    design: Design | None = None
    "Whether attempts were independent, or each built on the last."
    stopping: Stopping | None = None
    "Whether counts were fixed beforehand, or depended on results."
    encoding: str = "utf-8"
    "The encoding of text files, such as cp1252 or utf-16."


def load(files: list[Path], reading: Reading | None) -> "Data":
    """Read the files, and say on standard error what was read."""
    from riskcurve.inputs.api import read

    reading = reading or Reading()
    data = read(
        files,
        labels=reading.labels,
        format=reading.format,
        success=reading.success,
        threshold=reading.threshold,
        columns=_column_map(reading.column),
        by=reading.by,
        design=reading.design,
        stopping=reading.stopping,
        encoding=reading.encoding,
    )
    for line in data.sources:
        say(line, "dim")
    return data


def _column_map(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--column {pair}: write ours=yours, as in behavior=prompt_id.")
    return dict(pair.split("=", 1) for pair in pairs)
