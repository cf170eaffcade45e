"""`judge correct` and `judge sample`: ASR@1 corrected, and the labels that it needs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from riskcurve.core.data import KEY, Cell, Data
from riskcurve.core.display import count
from riskcurve.core.errors import InputError, check_level, option
from riskcurve.core.replies import RANDOM
from riskcurve.core.result import Written
from riskcurve.inputs.api import Source, read
from riskcurve.inputs.calibration import calibrations_for
from riskcurve.judge_audit.calibration.asr_correction import (
    CorrectedRates,
    correct_by_calibration,
    correct_by_labels,
)
from riskcurve.judge_audit.labels.sample import representative
from riskcurve.judge_audit.replies import replies_of, with_text
from riskcurve.judge_audit.sources import labelled_replies
from riskcurve.sheets.judges import judge_of
from riskcurve.sheets.sheet import check_free, write_sheet


def correct(
    source: Source,
    *,
    judge: Sequence[str] = (),
    truth: str | None = None,
    calibration: Path | None = None,
    random_labels: bool = False,
    level: float = 0.95,
    **reading: Any,
) -> CorrectedRates:
    """The success rate of one attempt, corrected for the judge's errors.

    They are measured from random `labels`, from `truth`, or by `calibration`. For more attempts,
    or for labels from `audit`, give the labels to `forecast`.

    Args:
        judge: Correct only these judges' cells.
        calibration: Take the judge's errors from `judge calibrate --save`.
    """
    check_level(level)
    if sum(map(bool, (truth, calibration, reading.get("labels")))) > 1:
        raise InputError(
            f"give only one of {option('labels')}, {option('truth')} and {option('calibration')}."
        )
    data = read(source, **reading)
    cells = [cell for cell in _of_judges(data, judge) if judge_of(cell) != truth]
    if not cells:
        raise InputError(f"{truth} is the only judge, so there is none to correct.")
    if calibration:
        result = correct_by_calibration(cells, calibrations_for(calibration, cells), level)
    else:
        replies, labels = representative(labelled_replies(data, truth=truth), random_labels)
        result = correct_by_labels(cells, replies, labels, level)
    refusals = [cell.refusal() for cell in result.cells]
    if all(refusals):
        raise InputError("\n".join(filter(None, refusals)))
    return result


def sample(
    source: Source,
    *,
    output: Path,
    size: int = 200,
    judge: str | None = None,
    seed: int = 0,
    **reading: Any,
) -> Written:
    """Draw a random sheet of replies, whose labels measure precision and recall without bias.

    Args:
        output: The sheet to write. One that holds labels is never overwritten.
        size: Replies for each target and attack.
        judge: Whose cell the sheet names, where several judges saw the same replies.
    """
    if size < 1 or seed < 0:
        raise InputError(
            f"give a {option('size')} of 1 or more, and a {option('seed')} of 0 or more."
        )
    check_free(output)
    cells = _of_judges(read(source, **reading), [judge] if judge else [])
    rows = replies_of(cells).rows
    # The order is random too, so the top of the sheet is a sample if the rest stays empty.
    shuffled = rows[np.random.default_rng(seed).permutation(rows.height)]
    picks = with_text(shuffled.filter(pl.int_range(pl.len()).over("group") < size), cells)
    unused = [name for name in KEY if not picks[name].count() and name in ("source", "seed")]
    write_sheet(picks.drop(unused), output, RANDOM)
    wrote = f"Wrote {count(picks.height, 'row')} to {output}."
    return Written(str(output), f"{wrote} Fill it in, or use `riskcurve label`.")


def _of_judges(data: Data, names: Sequence[str]) -> list[Cell]:
    known = list(dict.fromkeys(map(judge_of, data.cells)))
    for name in set(names) - set(known):
        raise InputError(f"{option('judge')} {name}: the input's judges are {', '.join(known)}.")
    return [cell for cell in data.cells if not names or judge_of(cell) in names]
