"""Recognising each file's format, and reading files into cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from riskcurve.core.data import Cell, Data
from riskcurve.core.display import count
from riskcurve.core.errors import InputError
from riskcurve.inputs.attempts.merge import merge, source_names
from riskcurve.inputs.attempts.shapes import expected_columns, table_cells
from riskcurve.inputs.attempts.stored import stored_cells
from riskcurve.inputs.logs import FORMATS
from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.logs.pool import Pool
from riskcurve.inputs.logs.records import Log
from riskcurve.inputs.options import Options
from riskcurve.store.reading import is_store
from riskcurve.tables.frames import scan_frame
from riskcurve.tables.opening import scan_table

_OWN_FORMATS = ("table", "store")
_SHAPES = {
    "attempts": "attempts",
    "counts": "counts",
    "first_success": "first successes",
    "cost_curve": "cost curves",
}


@dataclass(frozen=True)
class _Found:
    """What one input gave."""

    kind: str
    cells: Sequence[Cell]
    meaning: str
    copies: int = 0

    def line(self, name: object) -> str:
        parts = [count(len(self.cells), "cell")]
        if any(cell.shape != "cost_curve" for cell in self.cells):
            parts.append(count(sum(cell.total("attempts") for cell in self.cells), "attempt"))
            excluded = sum(cell.total("error") + cell.total("undecided") for cell in self.cells)
            parts += [f"{excluded:,} more left out as errors or undecided"] if excluded else []
        parts += [f"{self.copies:,} retried or cached copies skipped"] if self.copies else []
        return f"{name} ({self.kind}): {', '.join(parts)}. A success is {self.meaning}."


def read_frame(frame: Any, options: Options) -> Data:
    """The cells of a polars or pandas frame."""
    found = _table(frame, options)
    return Data(merge({"data": found.cells}, options), (found.line("data"),))


def read_files(paths: Sequence[Path], options: Options) -> Data:
    """The cells of all these files. A file that is named twice is read once."""
    if options.format not in (None, *_OWN_FORMATS, *FORMATS):
        choices = ", ".join([*_OWN_FORMATS, *FORMATS])
        raise InputError(f"--format is {options.format!r}: choose from {choices}.")
    paths = list({path.resolve(): path for path in paths}.values())
    names = dict(zip(paths, source_names(paths), strict=True))
    found: dict[Path, _Found] = {}
    logs: dict[LogFile, tuple[str, Log]] = {}
    for path in sorted(paths, key=names.__getitem__):
        file = LogFile(path, options.encoding)
        kind = options.format or _recognised(file)
        if kind == "table":
            found[path] = _table(path, options)
        elif kind == "store":
            found[path] = _Found("run store", *stored_cells(path, options))
        else:
            with file.reading("at its top"):
                logs[file] = FORMATS[kind].title, FORMATS[kind].read(file, options)
            file.release()
    found |= _logs(logs, options)
    cells = merge({names[path]: found[path].cells for path in paths}, options)
    if not cells:
        problems = " ".join(dict.fromkeys(n.message for file in logs for n in file.notices))
        raise InputError(f"No attempts in {', '.join(map(str, paths))}. {problems}".strip())
    return Data(cells, tuple(found[path].line(path) for path in paths))


def _recognised(file: LogFile) -> str:
    if is_store(file.path):
        return "store"
    return next((name for name, log in FORMATS.items() if log.recognise(file)), "table")


def _table(source: Any, options: Options) -> _Found:
    expect = expected_columns(options)
    if isinstance(source, Path):
        scan, name = scan_table(source, expect, options.encoding), source.stem
    else:
        scan, name = scan_frame(source, expect), "data"
    cells, meaning = table_cells(scan, options, name)
    return _Found(f"table of {_SHAPES[cells[0].shape]}", cells, meaning)


def _logs(logs: dict[LogFile, tuple[str, Log]], options: Options) -> dict[Path, _Found]:
    pool = Pool({file: log.attempts for file, (_, log) in logs.items()})
    found = {}
    for file, (title, log) in logs.items():
        meaning = log.meaning
        if options.thresholds:
            meaning = f"a score of at least {' or '.join(f'{t:g}' for t in options.thresholds)}"
        copies = len(log.attempts) - len(pool.kept[file])
        found[file.path] = _Found(title, pool.cells(file, options), meaning, copies)
    return found
