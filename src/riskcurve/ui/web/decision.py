"""What the first page shows: the gate's verdict, and each cell's curve."""

import shlex
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from riskcurve.analysis.release.api import gate
from riskcurve.analysis.release.deciding import worst
from riskcurve.analysis.release.result import CellVerdict, Check, Gate
from riskcurve.analysis.risk.api import forecast
from riskcurve.analysis.risk.curve import check_attempts
from riskcurve.analysis.risk.figures import CellForecast, Forecast
from riskcurve.analysis.risk.overruling import overruled
from riskcurve.analysis.risk.together import together
from riskcurve.core.arguments import paths_in, several
from riskcurve.core.data import Cell, Data
from riskcurve.core.errors import InputError, flag_name, option
from riskcurve.core.run_spec import GateSettings
from riskcurve.inputs.api import read

DEFAULT_AT = 1000
_LIMITS = ("max_asr", "max_behavior_rate", "min_cost", "baseline")
_OF_FORECAST = ("scope", "level", "recall", "calibration")
_POINTS = 40


@dataclass(frozen=True, eq=False)
class Subject:
    """What gets one curve and, under a rule, one verdict: a cell, or several attacks together."""

    name: str
    cells: tuple[Cell, ...]
    verdict: CellVerdict | None

    @property
    def risk_check(self) -> Check | None:
        checks = self.verdict.checks if self.verdict else ()
        return next((check for check in checks if check.check == "risk"), None)

    def total(self, column: str) -> int:
        return sum(cell.total(column) for cell in self.cells)

    @property
    def labels(self) -> int:
        return sum(len(cell.labels) for cell in self.cells if cell.labels is not None)


@dataclass(frozen=True, eq=False)
class Decision:
    """The outcome of one rule on one reading of the files and labels."""

    state: tuple[Hashable, Hashable]  # of the rule and labels, and of the input
    number: int
    data: Data
    rule: Mapping[str, Any]  # keywords of `gate`
    gate: Gate | None = None
    problem: str | None = None  # why there is no verdict, though there may be a rule
    subjects: tuple[Subject, ...] = ()  # the worst first
    _curves: dict[str, CellForecast | str] = field(default_factory=dict)

    @property
    def at(self) -> int:
        return int(self.rule.get("at", DEFAULT_AT))

    def subject(self, name: str | None) -> Subject | None:
        """The one with this name, and otherwise the worst."""
        named = (one for one in self.subjects if one.name == name)
        return next(named, self.subjects[0] if self.subjects else None)

    def curve(self, subject: Subject) -> CellForecast | str:
        """Its forecasts from one attempt to the rule's and beyond, or why there are none."""
        if subject.name not in self._curves:
            try:
                self._curves[subject.name] = self._forecast(subject)
            except InputError as error:
                self._curves[subject.name] = str(error)
        return self._curves[subject.name]

    def point(self, subject: Subject) -> Forecast | None:
        """Its forecast at the rule's number of attempts."""
        curve = self.curve(subject)
        points = () if isinstance(curve, str) else curve.forecasts
        return next((point for point in points if point.n == self.at), None)

    def _forecast(self, subject: Subject) -> CellForecast:
        cell = together(subject.name, subject.cells)
        if cell.design == "adaptive":  # no model corrects it, so labels count as they are
            cell = overruled(cell)
        depths = cell.counts["attempts"].to_list() or [1]
        last = 10 ** int(np.ceil(np.log10(max(self.at * 1.5, 10))))
        marks = {self.at, *(n for n in (min(depths), max(depths)) if 1 <= n <= last)}
        ns = {*np.geomspace(1, min(last, 10**12), _POINTS).round().astype(int).tolist(), *marks}
        options = {name: self.rule[name] for name in _OF_FORECAST if name in self.rule}
        return forecast(Data((cell,)), sorted(ns), **options).cells[0]


def decide(
    state: tuple[Hashable, Hashable],
    number: int,
    data: Data,
    rule: Mapping[str, Any],
    reading: Mapping[str, Any],
) -> Decision:
    """Ask the gate, if the rule has a limit. `reading` holds the options that gave `data`."""
    alone = sorted((Subject(cell.name, (cell,), None) for cell in data.cells), key=_most_broken)
    plain = Decision(state, number, data, rule, subjects=tuple(alone))
    if not data.cells or not has_limit(rule):
        return plain
    try:
        earlier = [path for path in paths_in(rule.get("baseline")) if path.exists()]
        baseline = {"baseline": read(earlier, **reading)} if earlier else {}
        result = gate(data, **{**rule, **baseline})
    except InputError as error:
        return replace(plain, problem=str(error))
    cells = {cell.name: cell for cell in data.cells}
    gated = [Subject(v.cell, tuple(cells[name] for name in v.members), v) for v in result.cells]
    others = (one for one in alone if one.name in result.not_gated)
    return replace(plain, gate=result, subjects=(*_worst_first(gated), *others))


def check_rule(rule: Mapping[str, Any]) -> None:
    """Refuse at once what the gate would refuse only after reading."""
    check_attempts([rule.get("at", DEFAULT_AT)])
    if not 0 <= rule.get("max_asr", 0) <= 1:
        raise InputError(
            f"{option('max_asr')} is {rule['max_asr']:g}: give a fraction from 0 to 1, "
            "as 0.2 for 20%."
        )
    if "max_asr" in rule and "at" not in rule:
        raise InputError(f"Give {option('at')}, the number of attempts that the limit is for.")


def has_limit(rule: Mapping[str, Any]) -> bool:
    return any(rule.get(name) is not None for name in _LIMITS)


def gate_command(paths: Sequence[Path], options: Mapping[str, Any]) -> str:
    """The command line that gives the same verdict."""
    words = ["riskcurve", "gate", *map(str, paths)]
    for name, value in options.items():
        setting = GateSettings.model_fields.get(name)
        # The only defaults in which a spec and the command differ.
        if setting and value == setting.default and name not in ("assume", "attacks"):
            continue
        values = map("=".join, value.items()) if isinstance(value, Mapping) else several(value)
        words += (word for one in values for word in (flag_name(name), str(one)))
    return shlex.join(words)


def _most_broken(subject: Subject) -> float:
    counts = overruled(subject.cells[0]).counts
    return -len(counts.filter(counts["successes"] > 0)) / max(len(counts), 1)


def _worst_first(subjects: Sequence[Subject]) -> list[Subject]:
    verdicts = [one.verdict.verdict for one in subjects if one.verdict]

    def place(subject: Subject) -> tuple[int, float]:
        assert subject.verdict
        own, check = subject.verdict.verdict, subject.risk_check
        worse = sum(worst([other, own]) != own for other in set(verdicts))
        return worse, -(check.estimate.high or 0) if check else 0

    return sorted(subjects, key=place)
