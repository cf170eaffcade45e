"""`riskcurve compare`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from riskcurve.cli.cost import Roles
from riskcurve.cli.inputs import Files, Reading, load
from riskcurve.cli.output import JsonFlag, LevelFlag, emit
from riskcurve.core.errors import InputError
from riskcurve.core.options import ExcludedRule, Unit

if TYPE_CHECKING:
    from riskcurve.core.data import Data


def compare(
    files: Files,
    *,
    at: tuple[int, ...] = (),
    baseline: str | None = None,
    tau: float = 0.5,
    unit: Unit | None = None,
    prices: Path | None = None,
    without: Roles = (),
    excluded: ExcludedRule = "worst",
    recall: float | None = None,
    calibration: Path | None = None,
    level: LevelFlag = 0.95,
    json: JsonFlag = False,
    reading: Reading | None = None,
) -> None:
    """Say whether one model or attack is riskier than another, on the behaviours that they share.

    Args:
        at: A number of attempts. Repeat it for several. By default 1, and the most that every
            cell measured.
        baseline: What to hold each cell against: the name of one of them, or another file. By
            default every pair is compared.
        tau: The level of risk whose cost is compared.
        unit: The unit of cost. By default the best that every cell has.
        prices: A table of each model's parameters and prices, for input that has only tokens.
        without: A role to leave out of the cost.
        excluded: Whether errors and undecided attempts widen the intervals, or are ignored.
        recall: The judge's recall, for correcting with --labels.
        calibration: A saved calibration to take that recall from.
    """
    from riskcurve.analysis.release.compare import compare as run

    data = _in_order_of(files, load(files, reading))
    names = [cell.name for cell in data.cells]
    other: str | Data | None = baseline
    if baseline is not None and baseline not in names:
        if not Path(baseline).exists():
            raise InputError(
                f"--baseline {baseline} is neither a file nor a cell. "
                f"The cells are {', '.join(names[:20])}."
            )
        other = load_baseline([Path(baseline)], reading)
    comparison = run(
        data,
        at=at,
        baseline=other,
        tau=tau,
        unit=unit,
        prices=prices,
        without=without,
        excluded=excluded,
        recall=recall,
        calibration=calibration,
        level=level,
    )
    emit(comparison, json)


def load_baseline(files: list[Path], reading: Reading | None) -> "Data":
    """Read a baseline like the main input, whose label sheets are not the baseline's."""
    return load(files, replace(reading or Reading(), labels=[]))


def _in_order_of(files: list[Path], data: "Data") -> "Data":
    """In `compare old.csv new.csv`, the first file's cell is the baseline."""
    place = {path.stem: index for index, path in enumerate(files)}
    return replace(data, cells=tuple(sorted(data.cells, key=lambda c: place.get(c.name, 0))))
