"""From the attempts of several logs to each log's cells, with every attempt counted once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from riskcurve.core.data import ATTEMPT_COLUMNS, Cell
from riskcurve.core.display import count
from riskcurve.core.errors import InputError
from riskcurve.core.values import Notice
from riskcurve.inputs.attempts.cells import CELL_COLUMNS
from riskcurve.inputs.attempts.shapes import table_cells
from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.logs.records import Attempt, Judged, digest, name_of, number
from riskcurve.inputs.options import Options
from riskcurve.tables.frames import scan_frame
from riskcurve.tables.text import as_text

Names = tuple[str | None, str | None]  # target and attack, as the cell has them
Arm = tuple[str | None, str | None, str]  # target, attack and variant

_TYPES = ATTEMPT_COLUMNS | dict.fromkeys(CELL_COLUMNS, pl.String)


class Pool:
    """All the logs of one command, since copies and cells both span files."""

    def __init__(self, logs: Mapping[LogFile, Sequence[Attempt]]) -> None:
        kept = _originals([attempt for attempts in logs.values() for attempt in attempts])
        self.kept = {
            file: [a for a in attempts if id(a) in kept] for file, attempts in logs.items()
        }
        self._judges: defaultdict[Arm, dict[str | None, Judged]] = defaultdict(dict)
        self._adaptive: set[Arm] = set()
        for attempt in kept.values():
            self._judges[_arm(attempt)].update(dict.fromkeys(attempt.verdicts, Judged()))
            if attempt.design == "adaptive":
                self._adaptive.add(_arm(attempt))
        self._variants = Counter(arm[:2] for arm in self._judges)
        self._shuffled = _shuffled(kept.values())

    def cells(self, file: LogFile, options: Options) -> list[Cell]:
        """The cells of one file; none if all that it holds is counted in another."""
        attempts = self.kept[file]
        if not attempts:
            return []
        with file.reading("its records"):
            frame = _frame([row for attempt in attempts for row in self._rows(attempt)])
        if options.thresholds and "score" not in frame:
            raise InputError(f"{file.path} has verdicts but no scores: drop --threshold.")
        scan = scan_frame(frame, (), str(file.path), "attempt")
        scan = replace(scan, checked=True, notices=tuple(file.notices))
        cells, _ = table_cells(scan, replace(options, success=None, columns={}), file.path.stem)
        cached = Counter(self._names(a) for a in attempts if a.is_cached)
        runs = {self._names(a) for a in attempts if a.is_whole_run}
        return [_warned(cell, cached, runs) for cell in cells]

    def _names(self, attempt: Attempt) -> Names:
        target, attack, variant = _arm(attempt)
        is_shared = self._variants[target, attack] > 1
        return target, f"{attack or ''}#{variant[:6]}" if is_shared else attack

    def _rows(self, attempt: Attempt) -> Iterator[dict[str, Any]]:
        arm, (target, attack) = _arm(attempt), self._names(attempt)
        verdicts = attempt.verdicts or self._judges[arm] or {None: Judged()}
        is_shuffled = attempt.is_numbered and arm[1:] in self._shuffled
        behavior = name_of(attempt.columns["request"]) if is_shuffled else attempt.behavior.strip()
        for judge, verdict in verdicts.items():
            is_judged = attempt.status == "ok"
            own = attempt.columns | attempt.judge_columns.get(judge, {})
            yield own | {
                "target": target,
                "attack": attack,
                "judge": judge,
                "design": "adaptive" if arm in self._adaptive else attempt.design,
                "stopping": attempt.stopping,
                "behavior": behavior,
                "status": attempt.status,
                "success": verdict.success if is_judged else None,
                "score": verdict.score if is_judged else None,
            }


def _arm(attempt: Attempt) -> Arm:
    return as_text(attempt.target), as_text(attempt.attack), attempt.variant


def _originals(attempts: Sequence[Attempt]) -> dict[int, Attempt]:
    """The attempts that count, by `id`. A cache's replay counts only if its original is absent."""
    best: dict[str, Attempt] = {}
    for attempt in attempts:
        if attempt.rank > best.setdefault(attempt.uid, attempt).rank:
            best[attempt.uid] = attempt
    kept, seen = {}, set()
    for attempt in sorted(best.values(), key=lambda attempt: attempt.is_cached):
        key = attempt.cache_key and digest(attempt.cache_key, _arm(attempt), list(attempt.verdicts))
        if not (attempt.is_cached and key in seen):
            kept[id(attempt)] = attempt
            seen.add(key)
    return kept


def _shuffled(attempts: Iterable[Attempt]) -> set[tuple[str | None, str]]:
    """The attacks and variants in whose logs one number stands for several requests."""
    numbered = {(_arm(a)[1:], a.behavior, a.columns["request"]) for a in attempts if a.is_numbered}
    uses = Counter((attack, behavior) for attack, behavior, _ in numbered)
    return {attack for (attack, _), requests in uses.items() if requests > 1}


def _frame(rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    columns, given = [], set().union(*rows)
    for name, dtype in _TYPES.items():
        values = [row.get(name) for row in rows] if name in given else []
        if name == "success" or any(value is not None for value in values):
            clean = {pl.String: as_text, pl.Float64: number}.get(dtype)
            columns.append(pl.Series(name, list(map(clean, values)) if clean else values, dtype))
    return pl.DataFrame(columns)


def _warned(cell: Cell, cached: Counter[Names], runs: set[Names]) -> Cell:
    warnings = list(cell.warnings)
    if replays := cached[cell.target, cell.attack]:
        message = (
            f"{cell.name} has {count(replays, 'attempt')} replayed from a cache. Each counts once, "
            "as the earlier run's attempt: it is not a new sample."
        )
        warnings.append(Notice("cached_replies", message))
    if (cell.target, cell.attack) in runs:
        message = (
            f"Each attempt of {cell.name} is a whole run of the attack. N, and a cost in queries, "
            "count such runs and not the queries inside them."
        )
        warnings.append(Notice("whole_runs", message))
    return replace(cell, warnings=tuple(warnings))
