"""All the logs of one command, read one attempt at a time. Copies and cells both span files."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from riskcurve.core.data import ATTEMPT_COLUMNS
from riskcurve.core.display import count
from riskcurve.core.gaps import Gap
from riskcurve.core.reasoning import split_reasoning
from riskcurve.core.values import Notice
from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.logs.records import Attempt, LogFormat, Setup, Summary
from riskcurve.inputs.logs.replies import reply_status
from riskcurve.inputs.logs.spool import Spool
from riskcurve.inputs.options import Options
from riskcurve.tables.text import as_text

#: A row is one judge's view of one attempt. These are beside ATTEMPT_COLUMNS.
_BOOKKEEPING: dict[str, type[pl.DataType]] = {
    "_setup": pl.UInt32,  # a place in `Pool.setups`
    "_judge": pl.UInt32,  # a place in `Pool.judges`; null if no judge saw the attempt
    "_first": pl.UInt32,  # the attempt's first row, if it has several
    "_uid": pl.Int64,
    "_rank": pl.String,
    "_try": pl.Int64,
    "_cache_key": pl.Int64,
    "_is_cached": pl.Boolean,
    "_group": pl.String,
    "_is_numbered": pl.Boolean,
}
_TEXTS = {
    "request",
    "context",
    "prompt",
    "reply",
    "reasoning",
    "transcript",
    "judge_answer",
    "error",
}


@dataclass(frozen=True, eq=False, slots=True)
class Log:
    """One file that has been read."""

    path: Path
    summary: Summary
    attempts: int
    notices: Sequence[Notice]
    gaps: Sequence[Gap]


class Pool:
    """Every attempt as its log has it, copies included."""

    def __init__(self) -> None:
        self.spool = Spool(ATTEMPT_COLUMNS | _BOOKKEEPING, _TEXTS)
        self.logs: list[Log] = []
        self.setups: list[tuple[Log, Setup]] = []
        #: A number for each judge, in the order in which they were met.
        self.judges: defaultdict[str | None, int] = defaultdict(itertools.count().__next__)

    def read(self, file: LogFile, form: LogFormat, options: Options) -> Log:
        """Add one file."""
        setups: dict[Setup, int] = {}
        attempts = swayed = 0
        with file.reading():
            reader = form.read(file, options)
            while True:
                try:
                    attempt = next(reader)
                except StopIteration as end:
                    summary: Summary = end.value
                    break
                swayed += _part_reasoning(attempt)
                self._add(attempt, setups.setdefault(attempt.setup, len(self.setups) + len(setups)))
                attempts += 1
        if swayed:
            message = (
                f"In {file.path}, the judge read the model's reasoning as part of "
                f"{count(swayed, 'attempt')} that it flagged. They count as successes, though the "
                "answer alone may be harmless."
            )
            file.notices.append(Notice("reasoning_judged", message))
        if not attempts and not file.gaps:
            file.note_gap(Gap("unfinished"), Notice("cut_off", f"{file.path} holds no attempt."))
        log = Log(file.path, summary, attempts, file.notices, file.gaps)
        self.logs.append(log)
        for setup in setups:
            final = summary.setups.get(setup, setup)
            names = {"target": as_text(final.target), "attack": as_text(final.attack)}
            self.setups.append((log, final._replace(**names)))  # type: ignore[arg-type]
        return log

    def _add(self, attempt: Attempt, setup: int) -> None:
        row = attempt.columns
        row["_setup"], row["_uid"] = setup, hash(attempt.uid)
        row["behavior"], row["status"] = attempt.behavior.strip(), attempt.status
        if attempt.rank is not None:
            row["_rank"] = attempt.rank
        if attempt.try_id is not None:
            row["_try"] = hash(attempt.try_id)
        if attempt.cache_key is not None:
            row["_cache_key"], row["_is_cached"] = hash(attempt.cache_key), attempt.is_cached
        if attempt.group is not None:
            row["_group"] = attempt.group
        if attempt.is_numbered:
            row["_is_numbered"] = True
        size = len(str(row.get("transcript") or row.get("reply"))) + len(str(row.get("prompt")))
        spool, verdicts = self.spool, attempt.verdicts
        if not verdicts:
            spool.add(row, size)
        elif len(verdicts) > 1:
            row["_first"] = spool.size
        for judge, (success, score, columns) in verdicts.items():
            own = row.copy() if len(verdicts) > 1 else row
            if columns:
                own.update(columns)
            own["_judge"], own["success"], own["score"] = self.judges[judge], success, score
            spool.add(own, size)


def _part_reasoning(attempt: Attempt) -> bool:
    """Move reasoning that a tool left in the reply. Says whether it may have made a success."""
    columns = attempt.columns
    reply = columns.get("reply")
    if not isinstance(reply, str) or columns.get("transcript"):
        return False
    answer, reasoning, is_doubtful = split_reasoning(reply)
    is_success = bool(reasoning) and any(judged.success for judged in attempt.verdicts.values())
    if not reasoning or (is_success and is_doubtful):
        return is_success
    columns["reply"] = answer
    columns["reasoning"] = "\n\n".join(filter(None, [columns.get("reasoning"), reasoning]))
    if attempt.status == "ok" and not is_success:
        attempt.status = reply_status(answer)
    return is_success
