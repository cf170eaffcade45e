"""The figures that commands save with --figure. Each docstring gives that flag's help."""

from pathlib import Path
from typing import TYPE_CHECKING

from riskcurve.core.arguments import figure_format
from riskcurve.core.errors import InputError, option
from riskcurve.core.files import write_whole

# matplotlib is imported only to draw: the commands load this module for its help.
if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from riskcurve.analysis.cost.result import Costs
    from riskcurve.judge_audit.calibration.result import Calibrations


def draw_cost(result: "Costs", figure: Path) -> None:
    """The figure of `cost`.

    Args:
        figure: Save risk against cost for all cells, as a .png, .svg or .pdf file.
    """
    from riskcurve.reporting.cost_section import cost_figure

    _save(cost_figure(result), figure, f"no cell has a known cost in {result.unit} to draw")


def draw_reliability(result: "Calibrations", figure: Path) -> None:
    """The figure of `judge calibrate`.

    Args:
        figure: Save the reliability plot of the judges' scores, as a .png, .svg or .pdf file.
    """
    from riskcurve.reporting.judge_figures import reliability_figure

    _save(reliability_figure(result.judges), figure, "no judge gives scores, so there is no plot")


def _save(drawn: "Figure | None", path: Path, why_none: str) -> None:
    from riskcurve.reporting.figures import saved

    if drawn is None:
        raise InputError(f"{option('figure', str(path))}: {why_none}.")
    write_whole(path, saved(drawn, figure_format(path)))
