"""A saved calibration's counts, for correcting other figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

from riskcurve.core.calibration import Calibration
from riskcurve.core.data import Cell
from riskcurve.core.errors import InputError
from riskcurve.inputs.saved import load


@dataclass(frozen=True)
class _Saved:
    judges: tuple[Calibration, ...]


def load_calibration(path: str | PathLike[str], cell: Cell | None = None) -> Calibration:
    """The file's one judge or, where it has several, the cell's."""
    judges = _judges(path)
    if own := cell and _own(judges, cell):
        return own
    if len(judges) == 1:
        return judges[0]
    whose = f", and none is the judge of {cell.name}" if cell else ""
    raise InputError(
        f"{path} calibrates {len(judges)} judges ({', '.join(j.judge for j in judges)}){whose}. "
        "Save one alone, with `riskcurve judge calibrate --judge NAME --save`."
    )


def calibrations_for(path: str | PathLike[str], cells: Sequence[Cell]) -> dict[str, Calibration]:
    """By cell name. Where the file has some cells' own judges, other judges' cells get none."""
    judges = _judges(path)
    own = {cell.name: found for cell in cells if (found := _own(judges, cell))}
    return own or {cell.name: load_calibration(path, cell) for cell in cells}


def _own(judges: Sequence[Calibration], cell: Cell) -> Calibration | None:
    """The cell's judge by configuration or, failing that, by name."""
    named = (judge for judge in judges if judge.judge == (cell.judge or cell.name))
    return next((judge for judge in judges if judge.is_of(cell)), next(named, None))


def _judges(path: str | PathLike[str]) -> tuple[Calibration, ...]:
    judges = load(path, "calibration", _Saved).judges
    for judge in judges:
        counts = (judge.tp, judge.fp, judge.fn, judge.tn)
        if min(counts) < 0 or not 0 < sum(counts) < 10**12 or not 1 <= judge.design_effect < 10**12:
            raise InputError(f"{path} is damaged: the counts of {judge.judge} are impossible.")
    return judges
