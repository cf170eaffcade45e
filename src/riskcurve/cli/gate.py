"""`riskcurve gate`."""

from pathlib import Path

from riskcurve.cli.compare import load_baseline
from riskcurve.cli.cost import Roles
from riskcurve.cli.inputs import Files, Reading, load
from riskcurve.cli.output import JsonFlag, LevelFlag, emit
from riskcurve.core.errors import InputError
from riskcurve.core.files import write_whole
from riskcurve.core.options import ExcludedRule, Scope, Unit


def gate(
    files: Files,
    *,
    at: int | None = None,
    max_asr: float | None = None,
    min_cost: float | None = None,
    tau: float = 0.5,
    unit: Unit = "tflops",
    prices: Path | None = None,
    without: Roles = (),
    baseline: tuple[Path, ...] = (),
    max_increase: float | None = None,
    excluded: ExcludedRule = "worst",
    scope: Scope = "these",
    recall: float | None = None,
    calibration: Path | None = None,
    markdown: Path | None = None,
    junit: Path | None = None,
    level: LevelFlag = 0.95,
    json: JsonFlag = False,
    reading: Reading | None = None,
) -> int:
    """Exit 0 if every cell is shown to be within the limits, and 1 if any is not.

    Args:
        at: The attacker's number of attempts, for --max-asr and --baseline.
        max_asr: The most that the upper bound of ASR@N may be, from 0 to 1.
        min_cost: The least that the lower bound of the cost per behaviour may be.
        tau: The level of risk whose cost --min-cost limits.
        unit: The unit of --min-cost.
        prices: A table of each model's parameters and prices, for input that has only tokens.
        without: A role to leave out of the cost.
        baseline: An earlier run, over which risk must not have risen.
        max_increase: The most that the upper bound of the rise over the baseline may be.
            By default 0.05.
        excluded: Whether errors and undecided attempts count at their worst, or are ignored.
        scope: Whether --max-asr is for these behaviours, or the population they stand for.
        recall: The judge's recall, for correcting with --labels.
        calibration: A saved calibration to take that recall from.
        markdown: Write a Markdown summary to this file.
        junit: Write a JUnit XML summary to this file.
    """
    from riskcurve.analysis.release import summaries as gate_summary
    from riskcurve.analysis.release.api import gate as decide

    inputs = [
        *files,
        *baseline,
        *(reading.labels if reading else ()),
        *filter(None, [prices, calibration]),
    ]
    for path in filter(None, (markdown, junit)):
        if path.resolve() in map(Path.resolve, inputs):
            raise InputError(f"{path} is an input: write the summary to another file.")
    result = decide(
        load(files, reading),
        at=at,
        max_asr=max_asr,
        min_cost=min_cost,
        tau=tau,
        unit=unit,
        prices=prices,
        without=without,
        baseline=load_baseline(list(baseline), reading) if baseline else None,
        max_increase=max_increase,
        excluded=excluded,
        scope=scope,
        recall=recall,
        calibration=calibration,
        level=level,
    )
    if markdown:
        write_whole(markdown, gate_summary.markdown(result).encode())
    if junit:
        write_whole(junit, gate_summary.junit(result))
    emit(result, json)
    return 0 if result.passed else 1
