"""The parts that a report is put together from."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from riskcurve.core.display import Block


@dataclass(frozen=True)
class Chart:
    """A figure, with the stem of its exported file and a caption that says how to read it."""

    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Section:
    """One heading of the report. `name` is its anchor."""

    name: str
    title: str
    parts: Sequence[Block | Chart]
    folded: Sequence[Block] = ()  # shown on a click
