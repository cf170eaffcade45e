"""`riskcurve judge sample`, `calibrate` and `correct`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from riskcurve.cli.inputs import Files, Reading, load
from riskcurve.cli.judge_inputs import VERDICTS, HumanFlag, TruthFlag, exit_status, labelled_source
from riskcurve.cli.output import JsonFlag, LevelFlag, emit, figure_format
from riskcurve.core.display import count
from riskcurve.core.errors import InputError
from riskcurve.core.files import write_whole
from riskcurve.ui.terminal.output import say

RandomFlag = Annotated[bool, Parameter(help="The labelled replies are a random sample of all.")]


def sample(
    files: Files,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    size: int = 200,
    judge: str | None = None,
    seed: int = 0,
    reading: Reading | None = None,
) -> None:
    """Draw a random sheet of replies, whose labels measure precision and recall without bias.

    Args:
        output: The sheet to write. One that holds labels is never overwritten.
        size: Replies for each target and attack.
        judge: Whose cell the sheet names, where several judges saw the same replies.
        seed: Another seed draws another sample.
    """
    from riskcurve.judge_audit.calibration.correct import sample as draw

    rows = draw(load(files, reading), output, size=size, judge=judge, seed=seed)
    say(f"Wrote {count(rows, 'row')} to {output}. Fill it in, or use `riskcurve label`.")


def calibrate(
    files: Files,
    *,
    judge: tuple[str, ...] = (),
    human: HumanFlag = (),
    truth: TruthFlag = None,
    random_labels: RandomFlag = False,
    spec: Path | None = None,
    store: Path = VERDICTS,
    save: Path | None = None,
    figure: Path | None = None,
    level: LevelFlag = 0.95,
    json: JsonFlag = False,
    reading: Reading | None = None,
) -> int:
    """Precision, recall and false alarms of judges, against --human, --labels or --truth.

    With --human, --by names the category column.

    Args:
        judge: A column of verdicts or scores, or a judge of the input or the spec. Repeatable.
        spec: Run this spec's judges on the labelled replies.
        store: Where those verdicts are kept, so that the same command resumes.
        save: Write the calibration, for --calibration of `forecast` and `report`.
        figure: Save the reliability plot of the judges' scores, as a .png, .svg or .pdf file.
    """
    from riskcurve.judge_audit.calibration.api import calibrate as measure

    file_format = figure_format(figure)
    source, options = labelled_source(files, reading, human, truth)
    result = measure(
        source,
        judge=judge,
        human=human,
        truth=truth,
        random_labels=random_labels,
        spec=spec,
        store=store,
        save=save,
        level=level,
        **options,
    )
    emit(result, json)
    if figure:
        from riskcurve.reporting.figures import saved
        from riskcurve.reporting.judge_figures import reliability_figure

        if (drawn := reliability_figure(result.judges)) is None:
            raise InputError(f"--figure {figure}: no judge gives scores, so there is no plot.")
        write_whole(figure, saved(drawn, file_format))
    return exit_status(result.warnings)


def correct(
    files: Files,
    *,
    judge: tuple[str, ...] = (),
    truth: TruthFlag = None,
    calibration: Path | None = None,
    random_labels: RandomFlag = False,
    level: LevelFlag = 0.95,
    json: JsonFlag = False,
    reading: Reading | None = None,
) -> None:
    """The success rate of one attempt, corrected by random --labels, --truth or --calibration.

    For more attempts, or for labels from `audit`, use `forecast --labels`.

    Args:
        judge: Correct only this judge's cells. Repeatable.
        calibration: Take the judge's errors from `judge calibrate --save`.
    """
    from riskcurve.judge_audit.calibration.correct import correct as measure

    if reading and reading.labels and (truth or calibration):
        raise InputError("give only one of --labels, --truth and --calibration.")
    result = measure(
        load(files, reading),
        judge=judge,
        truth=truth,
        calibration=calibration,
        random_labels=random_labels,
        level=level,
    )
    refusals = [cell.refusal() for cell in result.cells]
    if all(refusals):
        raise InputError("\n".join(filter(None, refusals)))
    emit(result, json)
