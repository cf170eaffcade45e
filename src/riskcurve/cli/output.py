"""Printing a result, for people or as JSON."""

import json
from pathlib import Path
from typing import Annotated, cast, get_args

from cyclopts import Parameter

from riskcurve.core.errors import InputError
from riskcurve.core.options import FigureFormat
from riskcurve.core.result import Result
from riskcurve.core.values import Notice
from riskcurve.ui.terminal.output import show

JsonFlag = Annotated[bool, Parameter(name="--json", help="Print one JSON object.")]
LevelFlag = Annotated[float, Parameter(help="Confidence level of the intervals.")]


def emit(result: Result, as_json: bool) -> None:
    """Print the result on standard output, and its warnings on standard error."""
    blocks = result._blocks()
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False, indent=2))
        blocks = [block for block in blocks if isinstance(block, Notice)]
    show(blocks)


def figure_format(figure: Path | None) -> FigureFormat:
    """The format that --figure names, checked before any work is done."""
    suffix = figure.suffix[1:].lower() if figure else "png"
    if suffix not in get_args(FigureFormat):
        raise InputError(f"--figure {figure}: end the name in .png, .svg or .pdf.")
    return cast(FigureFormat, suffix)
