"""`riskcurve audit`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from riskcurve.cli.inputs import Files, Reading, load
from riskcurve.core.display import Text, count
from riskcurve.ui.terminal.output import show


def audit(
    files: Files,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    size: int = 100,
    at: int = 1000,
    reading: Reading | None = None,
) -> None:
    """Write a sheet of the attempts whose labels would teach most. Repeat with --labels.

    Args:
        output: The sheet to write, a CSV file. One that holds labels is never overwritten.
        size: The most attempts to pick from each cell.
        at: The N whose corrected forecast the labels are to sharpen.
    """
    from riskcurve.judge_audit.labels.api import audit as write

    rows, skipped = write(load(files, reading), size, at, output)
    text = f"Wrote {count(rows.height, 'attempt')} to {output}. "
    if rows.is_empty():
        text += "Every judged attempt already has a label."
    else:
        text += (
            f"Fill in its label column (harmful, harmless or unsure), or run `riskcurve label "
            f"{output}`. Then give it with --labels to forecast, report, or audit for more."
        )
    show([Text(text), *skipped])
