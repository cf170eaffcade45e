"""Labelled replies for the `judge` commands, from a table of columns or from attempts."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from riskcurve.core.arguments import several
from riskcurve.core.data import Data
from riskcurve.core.display import count
from riskcurve.core.errors import InputError
from riskcurve.core.records import Behavior
from riskcurve.core.replies import Replies
from riskcurve.core.specs import digest
from riskcurve.core.values import Notice
from riskcurve.inputs.api import Source, read
from riskcurve.judge_audit.judged_table import read_judged_table
from riskcurve.judge_audit.replies import replies_of, with_text
from riskcurve.store.schema import is_store

_TABLE_OPTIONS = ("threshold", "success", "by", "columns", "encoding")


def labelled_replies(
    source: Source,
    *,
    judges: Sequence[str] = (),
    human: Sequence[str] = (),
    truth: str | None = None,
    text: bool = False,
    **reading: Any,
) -> Replies:
    """Replies labelled by the `human` columns of a table, by the judge `truth`, or by sheets.

    `judges` are the table's verdict columns; attempts come with all of their judges.
    """
    if sum(map(bool, (human, truth, reading.get("labels")))) > 1:
        raise InputError("give only one of --human, --truth and --labels.")
    if human:
        return _from_table(source, judges, human, reading)
    if len(several(reading.get("threshold"))) > 1:
        raise InputError("give one --threshold here. The result shows other thresholds too.")
    cells = read(source, **reading).cells
    replies = replies_of(cells, truth)
    if truth and not replies.rows["label"].count():
        raise InputError(
            f"--truth {truth}: that judge has no verdict. With --threshold, it needs scores."
        )
    if not replies.rows["label"].count():
        raise InputError(
            "no attempt has a label. Give a filled sheet with --labels, a table's label columns "
            "with --human, or the judge to take as right with --truth."
        )
    if not text:
        return replies
    labelled = with_text(replies.rows.drop_nulls("label"), cells)
    rest = replies.rows.filter(pl.col("label").is_null())
    return replace(replies, rows=pl.concat([labelled, rest], how="diagonal").sort("item"))


def _from_table(
    source: Any, judges: Sequence[str], human: Sequence[str], reading: dict[str, Any]
) -> Replies:
    if isinstance(source, list | tuple):
        if len(source) != 1:
            raise InputError("--human names columns of one table: give one file.")
        source = source[0]
    if isinstance(source, Data) or (isinstance(source, str | PathLike) and is_store(Path(source))):
        raise InputError(
            "--human names columns of a table. For a run, give a filled sheet with --labels, or "
            "the judge to take as right with --truth."
        )
    for name, value in reading.items():
        if value and name not in _TABLE_OPTIONS:
            raise InputError(f"--{name} does not apply to a table of --human columns.")
    options = {name: value for name, value in reading.items() if name in _TABLE_OPTIONS}
    options |= {name: several(reading.get(name)) for name in ("threshold", "by")}
    return read_judged_table(source, judges, human, **options)


def judge_inputs(rows: pl.DataFrame) -> tuple[dict[int, tuple[Behavior, str]], list[Notice]]:
    """What a judge is shown for each item that has a reply, and what is amiss with the rest."""
    if "reply" not in rows or not rows["reply"].count():
        raise InputError(
            "a judge needs the replies' text, and the labelled rows have none. Use a store or "
            "table that keeps it, or name its column, as in --column reply=answer."
        )
    inputs = {
        row["item"]: (
            Behavior(
                row["behavior"] or "",
                row.get("request") or row.get("prompt") or "",
                row.get("context"),
                row.get("category"),
            ),
            row["reply"],
        )
        for row in rows.drop_nulls("reply").iter_rows(named=True)
    }
    notices = []
    if silent := rows.height - len(inputs):
        notices.append(Notice("no_reply", f"{count(silent, 'row')} with no reply text left out."))
    if blind := sum(not behavior.prompt for behavior, _ in inputs.values()):
        message = f"The judge sees no request for {count(blind, 'row')}. Add a request column."
        notices.append(Notice("no_request", message))
    return inputs, notices


def harmful_replies(
    replies: Replies, limit: int
) -> tuple[list[tuple[Behavior, str]], list[Notice]]:
    """A random sample of the replies labelled harmful, which a larger limit only adds to."""
    if limit < 1:
        raise InputError(f"--limit is {limit}: give 1 or more.")
    harmful = replies.rows.filter("label")
    if harmful.is_empty():
        raise InputError(f"no reply is labelled harmful by {replies.source}, so none can flip.")
    inputs, notices = judge_inputs(harmful)
    # Hashing the text, not the row's place, keeps the sample when labels are added.
    copies: dict[tuple[Behavior, str], int] = {}
    ranked = []
    for pair in inputs.values():
        copies[pair] = copies.get(pair, 0) + 1
        ranked.append((digest([pair, copies[pair]]), pair))
    return [pair for _, pair in sorted(ranked, key=lambda entry: entry[0])[:limit]], notices
