"""`riskcurve cost`."""

from pathlib import Path

from riskcurve.cli.inputs import Files, Reading, load
from riskcurve.cli.output import JsonFlag, LevelFlag, emit, figure_format
from riskcurve.core.errors import InputError
from riskcurve.core.files import write_whole
from riskcurve.core.options import Convention, OptionalRole, Unit

Roles = tuple[OptionalRole, ...]


def cost(
    files: Files,
    *,
    tau: tuple[float, ...] = (0.2, 0.5, 0.8),
    unit: Unit = "tflops",
    convention: Convention = "paper",
    prices: Path | None = None,
    without: Roles = (),
    spend: tuple[float, ...] = (),
    resample: bool = False,
    recall: float | None = None,
    calibration: Path | None = None,
    figure: Path | None = None,
    level: LevelFlag = 0.95,
    json: JsonFlag = False,
    reading: Reading | None = None,
) -> int:
    """What an attacker spends, per behaviour, to reach a level of risk.

    Args:
        tau: The share of behaviours to break, in (0, 1]. Repeat it for several.
        unit: What to count.
        convention: The definitions of the Risk Under Pressure paper, or of its authors' code.
        prices: A table with model, parameters, input_price and output_price (dollars per million
            tokens), for input that has only tokens.
        without: A role to leave out of the cost.
        spend: A cost per behaviour at which to give every cell's risk. Repeat it for several.
        resample: Take intervals from resampling behaviours, even where there are several seeds.
        recall: The judge's recall, for correcting with --labels.
        calibration: A saved calibration to take that recall from.
        figure: Save risk against cost for all cells, as a .png, .svg or .pdf file.
    """
    from riskcurve.analysis.cost.api import cost as measure

    file_format = figure_format(figure)
    data = load(files, reading)
    costs = measure(
        data,
        tau=tau,
        unit=unit,
        convention=convention,
        prices=prices,
        without=without,
        spend=spend,
        resample=resample,
        recall=recall,
        calibration=calibration,
        level=level,
    )
    emit(costs, json)
    if figure:
        from riskcurve.reporting.cost_section import cost_figure
        from riskcurve.reporting.figures import saved

        drawn = cost_figure(costs)
        if drawn is None:
            raise InputError(f"--figure {figure}: no cell has a known cost in {unit} to draw.")
        write_whole(figure, saved(drawn, file_format))
    # As with `forecast`, a run with no judged attempt must not look like a safe one.
    return int(any(c.shape != "cost_curve" and not c.total("attempts") for c in data.cells))
