"""Blocks as rich draws them. Text is never read as markup, and control codes are spelled out."""

import io
from collections.abc import Iterable

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text as RichText

from riskcurve.core.display import Block, Table, Text, visible

#: For a pipe or a `repr`, which has no width. A wrapped row would be hard to grep.
UNLIMITED = 10_000
_LEAST_FOR_A_NAME = 12
_GAP = 3


def drawn_text(text: str, style: str = "") -> RichText:
    """Text that shows as it was written."""
    return RichText(visible(text), style=style)


def drawn_table(block: Table, width: int) -> RichTable:
    """A table for this width. Names are folded first, since a split figure is easily misread."""
    columns = list(zip(block.header, *block.rows, strict=True))
    figures = sum(max(map(cell_len, column)) + _GAP for column in columns[block.labels :])
    figures_fit = figures + _LEAST_FOR_A_NAME * block.labels <= width
    title = drawn_text(block.title, "bold") if block.title else None
    table = RichTable(box=box.SIMPLE_HEAD, title=title, title_justify="left", pad_edge=False)
    table.min_width = min(cell_len(block.title), width)
    for place, name in enumerate(block.header):
        is_figure = place >= block.labels
        table.add_column(
            drawn_text(name),
            justify="right" if is_figure else "left",
            overflow="fold",
            no_wrap=is_figure and figures_fit,
        )
    for row in block.rows:
        table.add_row(*map(drawn_text, row))
    return table


def plain_text(blocks: Iterable[Block]) -> str:
    """The blocks with no colour, and warnings in their place."""
    page = io.StringIO()
    console = Console(file=page, width=UNLIMITED, color_system=None, force_jupyter=False)
    for block in blocks:
        if isinstance(block, Table):
            console.print(drawn_table(block, UNLIMITED))
        else:
            text = block.text if isinstance(block, Text) else f"Warning: {block.message}"
            console.print(drawn_text(text), soft_wrap=True)
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines()).strip("\n")
