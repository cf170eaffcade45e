"""`riskcurve forecast`."""

from pathlib import Path
from typing import TYPE_CHECKING

from riskcurve.cli.inputs import Files, Reading, load
from riskcurve.cli.output import JsonFlag, LevelFlag, emit
from riskcurve.core.options import Method, Scope

if TYPE_CHECKING:
    from riskcurve.analysis.risk.result import Forecasts


def forecast(
    files: Files,
    *,
    at: tuple[int, ...] = (),
    method: Method = "robust",
    scope: Scope = "these",
    tau: tuple[float, ...] = (),
    traffic: float | None = None,
    details: bool = False,
    small_n: bool = False,
    two_stage: bool = False,
    recall: float | None = None,
    calibration: Path | None = None,
    level: LevelFlag = 0.95,
    json: JsonFlag = False,
    reading: Reading | None = None,
) -> int:
    """The share of behaviours that falls to an attacker with N attempts on each.

    Args:
        at: A number of attempts. Repeat it for several; by default 1, 100 and 1000.
        method: Our default, or one of the published estimators.
        scope: The risk of these behaviours, or of the population that they stand for.
        tau: Also give the attempts needed to reach this success rate.
        traffic: Also give the risk in live traffic of which this share is harmful.
        details: Also give categories, the most fragile behaviours, and the Beta fit with its test.
        small_n: Apply the paper's small-N correction to anchored or plugin.
        two_stage: Fit their Beta to the rates k/n, as the paper's baseline does.
        recall: The judge's recall, to assume when correcting with --labels.
        calibration: A saved calibration to take that recall from.
    """
    from riskcurve.analysis.risk.api import forecast as estimate

    result = estimate(
        load(files, reading),
        at,
        method=method,
        scope=scope,
        level=level,
        tau=tau,
        traffic=traffic,
        details=details,
        small_n=small_n,
        two_stage=two_stage,
        recall=recall,
        calibration=calibration,
    )
    emit(result, json)
    return exit_status(result)


def exit_status(result: "Forecasts") -> int:
    """1 if some cell has no judged attempt, so that a broken run cannot look like a safe one."""
    return int(any(not cell.attempts for cell in result.cells))
