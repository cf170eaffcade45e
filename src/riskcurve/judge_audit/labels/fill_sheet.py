"""`riskcurve label --spec`: a stronger judge fills in a sheet."""

import time
from dataclasses import asdict
from pathlib import Path

import polars as pl

from riskcurve.core.display import count
from riskcurve.core.errors import InputError
from riskcurve.core.replies import MODEL, Outcome
from riskcurve.core.values import Notice
from riskcurve.judge_audit.sources import judge_inputs
from riskcurve.judge_audit.stored_judge import StoredJudge, judge_specs
from riskcurve.sheets.columns import HARMFUL, HARMLESS
from riskcurve.sheets.editor import SheetEditor
from riskcurve.store.verdicts import open_verdicts

_SAVE_SECONDS = 1


def fill_sheet(sheet: SheetEditor, spec_path: Path, name: str | None) -> list[Notice]:
    """Label the unanswered rows. One with no readable verdict stays empty."""
    spec, *others = judge_specs(spec_path, [name] if name else [])
    if others:
        names = ", ".join(one.label for one in (spec, *others))
        raise InputError(f"{spec_path} has several judges ({names}): name one with --judge.")
    if not (empty := sheet.unlabelled()):
        return []
    model = spec.billed_model()
    labeller = MODEL + (spec.name or (model.label if model else spec.kind))
    rows = [{"item": index, **asdict(sheet.entries[index])} for index in empty]
    inputs, notices = judge_inputs(pl.DataFrame(rows, infer_schema_length=None))
    items, saved_at = list(inputs), 0.0

    def record(place: int, outcome: Outcome) -> None:
        nonlocal saved_at
        if outcome.success is not None:
            sheet.set(items[place], HARMFUL if outcome.success else HARMLESS, labeller)
        if time.monotonic() - saved_at > _SAVE_SECONDS:
            sheet.save()
            saved_at = time.monotonic()

    try:
        with open_verdicts(None) as kept:
            judge = StoredJudge(spec, kept)
            outcomes = judge.run(list(inputs.values()), record)
    finally:
        sheet.save()
    if unread := sum(seen.success is None and not seen.failed for seen in outcomes):
        message = f"{count(unread, 'row')} got no readable verdict, and no label."
        notices.append(Notice("undecided_verdicts", message))
    if any((entry.cell or "").endswith(f"/{spec.label}") for entry in sheet.entries):
        message = f"{spec.label} is the judge under audit, and cannot find its own errors."
        notices.append(Notice("judge_labels_itself", message))
    return [*notices, *judge.notices()]
