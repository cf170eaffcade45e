"""`riskcurve.calibrate`: judges against labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from riskcurve.core.arguments import several
from riskcurve.core.errors import InputError, check_level
from riskcurve.core.replies import Judged, Replies
from riskcurve.inputs import saved
from riskcurve.inputs.api import FilePath, Source
from riskcurve.judge_audit.calibration.measuring import calibrate_judges
from riskcurve.judge_audit.calibration.result import Calibrations
from riskcurve.judge_audit.labels.sample import representative
from riskcurve.judge_audit.sources import judge_inputs, labelled_replies

if TYPE_CHECKING:
    from riskcurve.core.specs import JudgeSpec


def calibrate(
    source: Source,
    *,
    judge: str | Sequence[str] = (),
    human: str | Sequence[str] = (),
    truth: str | None = None,
    random_labels: bool = False,
    spec: FilePath | None = None,
    store: FilePath | None = None,
    save: FilePath | None = None,
    level: float = 0.95,
    **reading: Any,
) -> Calibrations:
    """Measure judges against labels.

    Args:
        source: With `human`, a table with a row per reply. Otherwise anything that `read` takes.
        judge: The table's verdict columns, or names of the input's or the spec's judges.
        human: The table's label columns, whose majority is the truth.
        truth: A judge of the input whose verdicts are the truth.
        random_labels: The labelled replies are a random sample of all.
        spec: A spec whose judges are run on the labelled replies.
        store: Where to keep those verdicts, so that none is bought twice.
        save: Where to write the result, for `forecast` and `report`.
        level: Confidence level of the intervals.
        reading: Options of `read`, such as `labels` and `threshold`. With `human`, `by` names
            the category column.
    """
    check_level(level)
    saved.check_savable("calibration", Path(save) if save else None)
    names, humans = several(judge), several(human)
    specs = _specs(spec, names, truth) if spec else []
    stored = [name for name in names if name not in [one.label for one in specs]]
    if humans and not stored and not specs:
        raise InputError("name each column of verdicts with --judge, or give --spec.")
    replies = labelled_replies(
        source, judges=stored, human=humans, truth=truth, text=bool(specs), **reading
    )
    replies, labels = representative(replies, random_labels)
    known = {one.name: one for one in replies.judges}
    for name in set(stored) - set(known):
        raise InputError(f"--judge {name}: the input's judges are {', '.join(known)}.")
    if not names and not specs:
        stored = [name for name in known if name != truth]
        if not stored:
            raise InputError(f"{truth} is the input's only judge. Add one with --spec.")
    cells = tuple(cell for one in replies.judges for cell in one.cells)
    replies = replace(replies, judges=tuple(known[name] for name in dict.fromkeys(stored)))
    if specs:
        replies = _judged_anew(replies, specs, Path(store) if store else None, cells)
    result = calibrate_judges(replies, labels, level)
    if save:
        saved.save(result, "calibration", Path(save))
    return result


def _specs(path: FilePath, names: list[str], truth: str | None) -> list["JudgeSpec"]:
    from riskcurve.judge_audit.stored_judge import judge_specs

    found = judge_specs(Path(path))
    chosen = [one for one in found if (one.label in names if names else one.label != truth)]
    if not chosen:
        raise InputError(f"none of the judges of {path} is to be run: name one with --judge.")
    return chosen


def _judged_anew(
    replies: Replies, specs: list["JudgeSpec"], store: Path | None, cells: tuple[str, ...]
) -> Replies:
    """The replies with these judges' verdicts on the labelled ones as well."""
    from riskcurve.judge_audit.stored_judge import StoredJudge
    from riskcurve.store.verdicts import open_verdicts

    inputs, notices = judge_inputs(replies.rows.drop_nulls("label"))
    judges = list(replies.judges)
    with open_verdicts(store) as kept:
        for spec in specs:
            judge = StoredJudge(spec, kept)
            outcomes = judge.run(list(inputs.values()))
            rows = pl.DataFrame(
                [(item, *seen[:2]) for item, seen in zip(inputs, outcomes, strict=True)],
                {"item": pl.UInt32, "success": pl.Boolean, "score": pl.Float64},
                orient="row",
            )
            judges.append(Judged(spec.label, spec.fingerprint, rows, cells))
            notices += judge.notices()
    return replace(replies, judges=tuple(judges), warnings=(*replies.warnings, *notices))
