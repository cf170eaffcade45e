"""Cells that hold the same replies under different judges."""

from collections.abc import Iterable

from riskcurve.core.data import Cell


def judge_of(cell: Cell) -> str:
    """The name of the cell's judge. Cells that name none are not assumed to share one."""
    return cell.judge or cell.name


def group_of(cell: Cell) -> str:
    """The cell's name without its judge."""
    if not cell.judge or cell.judge not in cell.name:
        return cell.name
    before, _, after = cell.name.rpartition(cell.judge)
    return (before.removesuffix("/") + after).strip("/")


def sharing_replies(cells: Iterable[Cell]) -> list[list[Cell]]:
    """The cells in groups that differ only in their judge, or in its threshold."""
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(group_of(cell).partition("score>=")[0], []).append(cell)
    return list(groups.values())
