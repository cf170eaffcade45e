"""Blocks on the terminal. Text is never read as markup, and control codes are spelled out."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text as RichText

from riskcurve.core.display import Block, Table, Text, visible
from riskcurve.core.values import Notice

_GAP = 3  # between columns
#: Nearly every far forecast has this warning, so a file of many cells would bury the others.
_ROUTINE = "assumed_family"
_ROUTINE_SHOWN = 4


def show(blocks: Iterable[Block]) -> None:
    """Print tables and sentences on standard output, and warnings on standard error."""
    # A pipe has no width, and a wrapped figure is hard to grep.
    console = Console(width=None if sys.stdout.isatty() else 200)
    for block in _folded(blocks):
        if isinstance(block, Table):
            _print_table(console, block)
        elif isinstance(block, Text) and block.aside:
            say(block.text)
        elif isinstance(block, Text):
            style = "bold" if block.lead else ""
            console.print(_text(block.text, style), soft_wrap=not console.is_terminal)
        else:
            say(f"Warning ({block.code}): {block.message}", "yellow")


def say(message: str, style: str = "") -> None:
    """Print one line of progress, warning or error on standard error."""
    console = Console(stderr=True)
    console.print(_text(message, style), soft_wrap=not console.is_terminal)


def _folded(blocks: Iterable[Block]) -> Iterator[Block]:
    seen = 0
    for block in blocks:
        routine = isinstance(block, Notice) and block.code == _ROUTINE
        seen += routine
        if not routine or seen <= _ROUTINE_SHOWN:
            yield block
    if seen > _ROUTINE_SHOWN:
        more = f"{seen - _ROUTINE_SHOWN:,} more of these, {seen:,} in all. --json lists each."
        yield Notice(_ROUTINE, more)


def _text(text: str, style: str = "") -> RichText:
    return RichText(visible(text), style=style)


def _print_table(console: Console, block: Table) -> None:
    """Where a table is too wide, its leading names go on lines of their own if that is enough."""
    columns = zip(block.header, *block.rows, strict=True)
    widths = [max(cell_len(visible(text)) for text in column) for column in columns]
    fitting = (
        lifted
        for lifted in range(min(block.labels, len(widths) - 1) + 1)
        if sum(widths[lifted:]) + _GAP * len(widths[lifted:]) <= console.width
    )
    if lifted := next(fitting, 0):
        console.print(*_grouped(block, lifted, widths), "", sep="\n")
    else:
        console.print(_table(block))


def _grouped(block: Table, lifted: int, widths: Sequence[int]) -> Iterator[RichText]:
    def line(row: Sequence[str], style: str = "") -> RichText:
        cells = [_text(text, style) for text in row]
        for i, cell in enumerate(cells):
            cell.align("left" if i < block.labels else "right", widths[i])
        return RichText(" " * _GAP).join([RichText(), *cells[lifted:]])

    yield from (_text(block.title, "bold"), RichText(), line(block.header, "bold"))
    last = ""
    for row in block.rows:
        others = zip(block.header[1:lifted], row[1:lifted], strict=True)
        names = [row[0], *(f"{title.lower()} {name}" for title, name in others)]
        heading = ", ".join(filter(None, names))
        if heading and heading != last:
            yield _text(last := heading)
        yield line(row)


def _table(block: Table) -> RichTable:
    title = _text(block.title, "bold") if block.title else None
    table = RichTable(box=box.SIMPLE_HEAD, title=title, title_justify="left", pad_edge=False)
    for i, name in enumerate(block.header):
        table.add_column(
            _text(name), justify="left" if i < block.labels else "right", overflow="fold"
        )
    for row in block.rows:
        table.add_row(*map(_text, row))
    return table
