"""`judge correct` and `judge sample`: ASR@1 corrected, and the labels that it needs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from riskcurve.core.data import KEY, Cell, Data
from riskcurve.core.errors import InputError, check_level
from riskcurve.core.replies import RANDOM
from riskcurve.inputs.calibration import calibrations_for
from riskcurve.judge_audit.calibration.asr_correction import (
    CorrectedRates,
    correct_by_calibration,
    correct_by_labels,
)
from riskcurve.judge_audit.labels.sample import representative
from riskcurve.judge_audit.replies import judge_of, replies_of, with_text
from riskcurve.judge_audit.sources import labelled_replies
from riskcurve.sheets.sheet import check_free, write_sheet


def correct(
    data: Data,
    *,
    judge: Sequence[str] = (),
    truth: str | None = None,
    calibration: Path | None = None,
    random_labels: bool = False,
    level: float = 0.95,
) -> CorrectedRates:
    """Correct each cell by its own labels, by another judge's verdicts, or by a calibration."""
    check_level(level)
    if sum(map(bool, (truth, calibration))) > 1:
        raise InputError("give only one of --truth and --calibration.")
    cells = [cell for cell in _of_judges(data, judge) if judge_of(cell) != truth]
    if not cells:
        raise InputError(f"{truth} is the only judge, so there is none to correct.")
    if calibration:
        return correct_by_calibration(cells, calibrations_for(calibration, cells), level)
    replies, labels = representative(labelled_replies(data, truth=truth), random_labels)
    return correct_by_labels(cells, replies, labels, level)


def sample(data: Data, path: Path, *, size: int, judge: str | None = None, seed: int = 0) -> int:
    """Write a sheet of `size` random replies for each target and attack, and count its rows."""
    if size < 1 or seed < 0:
        raise InputError("give a --size of 1 or more, and a --seed of 0 or more.")
    check_free(path)
    cells = _of_judges(data, [judge] if judge else [])
    rows = replies_of(cells).rows
    # The order is random too, so the top of the sheet is a sample if the rest stays empty.
    shuffled = rows[np.random.default_rng(seed).permutation(rows.height)]
    picks = with_text(shuffled.filter(pl.int_range(pl.len()).over("group") < size), cells)
    unused = [name for name in KEY if not picks[name].count() and name in ("source", "seed")]
    write_sheet(picks.drop(unused), path, RANDOM)
    return picks.height


def _of_judges(data: Data, names: Sequence[str]) -> list[Cell]:
    known = list(dict.fromkeys(map(judge_of, data.cells)))
    for name in set(names) - set(known):
        raise InputError(f"--judge {name}: the input's judges are {', '.join(known)}.")
    return [cell for cell in data.cells if not names or judge_of(cell) in names]
