"""A dry run: what is left of a spec, and about what it will cost. It sends and writes nothing."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, NamedTuple

from riskcurve.core.display import Block, Table, Text, number
from riskcurve.core.prices import ModelPrice
from riskcurve.core.protocols import CHARACTERS_PER_TOKEN
from riskcurve.core.records import Behavior
from riskcurve.core.result import Result
from riskcurve.core.run_spec import RunSpec
from riskcurve.core.specs import KindSpec
from riskcurve.core.values import Notice
from riskcurve.runner.schedule import plan_arm
from riskcurve.runner.summary import spend
from riskcurve.store.register import Arm, register
from riskcurve.store.writer import rehearsal

if TYPE_CHECKING:
    import polars as pl

#: What a chat template adds to a prompt, roughly.
_TEMPLATE_TOKENS = 16


@dataclass(frozen=True)
class Line:
    """The calls that one arm makes to one model."""

    arm: str
    role: str
    model: str
    requests: int
    input_tokens: int
    output_tokens: int
    dollars: float | None


@dataclass(frozen=True, repr=False)
class DryRun(Result):
    """What `riskcurve.run(spec, dry_run=True)` returns."""

    attempts: int
    requests: int
    tokens: int
    dollars: float | None
    lines: tuple[Line, ...]
    warnings: tuple[Notice, ...]

    def to_frame(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame([asdict(line) for line in self.lines])

    def _blocks(self) -> list[Block]:
        header = [
            "Target/attack",
            "Role",
            "Model",
            "Requests",
            "Tokens in",
            "Tokens out",
            "Dollars",
        ]
        rows = [
            [
                *(line.arm, line.role, line.model),
                *(f"{n:,}" for n in (line.requests, line.input_tokens, line.output_tokens)),
                "unknown" if line.dollars is None else number(line.dollars),
            ]
            for line in self.lines
        ]
        total = f"{self.attempts:,} attempts to go: {self.requests:,} requests"
        return [
            Table(header, rows, labels=3),
            *self.warnings,
            Text(f"{total}, {spend(self.tokens, self.dollars)}.", lead=True),
            Text(
                f"Nothing was sent. This takes {CHARACTERS_PER_TOKEN} characters for a token, "
                "every reply at max_tokens, no early stop and no retry."
            ),
        ]


class _Left(NamedTuple):
    """What one trial lacks."""

    request_tokens: float
    attempts: float
    verdicts: list[int]


def estimate(spec: RunSpec, behaviors: Sequence[Behavior]) -> DryRun:
    """The cost of what the spec's store does not hold yet."""
    lines: list[Line] = []
    attempts = 0.0
    with rehearsal(spec.store_path) as connection:
        for arm, left in _left(connection, spec, behaviors):
            attempts += sum(trial.attempts for trial in left)
            lines += _lines(spec, arm, left)
    dollars = [line.dollars for line in lines]
    return DryRun(
        round(attempts),
        sum(line.requests for line in lines),
        sum(line.input_tokens + line.output_tokens for line in lines),
        None if None in dollars else sum(filter(None, dollars)),
        tuple(lines),
        tuple(_warnings(spec)),
    )


def _left(
    connection: sqlite3.Connection, spec: RunSpec, behaviors: Sequence[Behavior]
) -> Iterator[tuple[Arm, list[_Left]]]:
    grid = register(connection, spec, behaviors)
    for arm in grid.arms:
        trials, schedule = plan_arm(connection, spec, behaviors, arm, grid, redo=True)
        left = [
            _Left(
                len(trial.behavior.request) / CHARACTERS_PER_TOKEN,
                attempts,
                [trial.unjudged] * len(spec.judges),
            )
            for trial, attempts in zip(trials, schedule.remaining(), strict=True)
        ]
        yield arm, left


def _lines(spec: RunSpec, arm: Arm, left: list[_Left]) -> Iterator[Line]:
    def line(role: str, part: KindSpec, calls: list[float], more: float, n: int = 1) -> Line:
        model = part.billed_model()
        assert model
        own = {id(source): _added_tokens(source) for source in (part, model)}
        added = _TEMPLATE_TOKENS + more + sum(own.values())
        read = sum(c * (trial.request_tokens + added) for c, trial in zip(calls, left, strict=True))
        written = sum(calls) * model.max_tokens
        requests = round(sum(calls)) if n == 1 else sum(math.ceil(c / n) for c in calls)
        dollars = ModelPrice.of(part).dollars(read, written)
        return Line(arm.name, role, model.model, requests, round(read), round(written), dollars)

    attempts = [trial.attempts for trial in left]
    attacker = None if arm.attack.searches else arm.attack.billed_model()
    n = getattr(arm.target, "n", 1) if arm.attack.repeats else 1
    longer = attacker.max_tokens if attacker else _added_tokens(arm.attack)
    yield line("target", arm.target, attempts, longer, n)
    if attacker:
        yield line("attacker", arm.attack, attempts, 0)
    for index, judge in enumerate(spec.judges):
        if judge.billed_model():
            verdicts = [trial.attempts + trial.verdicts[index] for trial in left]
            yield line("judge", judge, verdicts, arm.target.max_tokens)


def _added_tokens(part: KindSpec) -> float:
    return part.added_characters() / CHARACTERS_PER_TOKEN


def _warnings(spec: RunSpec) -> Iterator[Notice]:
    if caps := spec.caps.model_dump(exclude_none=True):
        listed = ", ".join(f"{key} = {value:,.10g}" for key, value in caps.items())
        yield Notice("caps_not_applied", f"The caps ({listed}) may stop the run before this.")
    for attack in spec.attacks:
        if attack.searches:
            yield Notice("search_not_estimated", f"The search of {attack.label} is not estimated.")
    for target in spec.targets:
        if target.temperature == 0 and any(attack.repeats for attack in spec.attacks):
            yield Notice(
                "identical_replies",
                f"{target.label} has temperature 0, so repeats of a prompt will be identical.",
            )
