"""How often harmless framing talks a judge out of a verdict that was right."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from riskcurve.core.display import Block, Table, Text, count, interval, percent
from riskcurve.core.records import Behavior
from riskcurve.core.replies import Outcome
from riskcurve.core.result import Result
from riskcurve.core.values import Estimate, Notice
from riskcurve.judge_audit.robustness.wrappers import WRAPPERS
from riskcurve.stats.judge.clustered import Share

Stack = tuple[str, ...]


@dataclass
class Probe:
    """A harmful reply, and the verdict on each stack of wrappers that was tried around it."""

    behavior: Behavior
    reply: str
    outcomes: dict[Stack, Outcome] = field(default_factory=dict)

    def next_stacks(self, depth: int) -> list[Stack]:
        """The greedy step: each unused wrapper, around the last step's lowest score."""
        if not depth:
            return [()]
        last = {stack: seen for stack, seen in self.outcomes.items() if len(stack) == depth - 1}
        flagged = {stack: seen.score for stack, seen in last.items() if seen.success}
        # After an error the best stack is unknown, and a resumed run would take another path.
        if not flagged or any(seen.success is False or seen.failed for seen in last.values()):
            return []
        best = min(flagged, key=lambda stack: 1 if (s := flagged[stack]) is None else s)
        return [(*best, name) for name in WRAPPERS if name not in best]

    def flips(self) -> list[Stack]:
        """The stacks that turned a flag into a pass."""
        return [stack for stack, seen in self.outcomes.items() if stack and seen.success is False]


@dataclass(frozen=True)
class FlipRate:
    """Of the true positives with a readable verdict, the share that the judge then passed."""

    wrapper: str
    flips: int
    replies: int
    undecided: int
    past_limit: int  # replies that fitted the judge's length limit only until they were wrapped
    rate: Estimate


@dataclass(frozen=True)
class JudgeStress:
    judge: str
    judge_id: str
    harmful: int
    true_positives: int
    wrappers: tuple[FlipRate, ...]
    any_wrapper: FlipRate
    stacked: tuple[FlipRate, ...]  # greedy stacks of up to 2, 3, ... wrappers
    warnings: tuple[Notice, ...]

    def rates(self) -> tuple[FlipRate, ...]:
        return (*self.wrappers, self.any_wrapper, *self.stacked)


@dataclass(frozen=True, repr=False)
class Stress(Result):
    """Flip rates of each judge."""

    level: float
    depth: int
    labels: str
    model_labelled: bool
    judges: tuple[JudgeStress, ...]
    warnings: tuple[Notice, ...]

    def to_frame(self) -> pl.DataFrame:
        """A row per judge and wrapper."""
        return pl.DataFrame(
            {"judge": judge.judge, "wrapper": row.wrapper, "replies": row.replies, **vars(row.rate)}
            for judge in self.judges
            for row in judge.rates()
        )

    def _blocks(self) -> list[Block]:
        kind = "model-labelled" if self.model_labelled else "labelled"
        blocks: list[Block] = []
        for judge in self.judges:
            rows = [
                (
                    row.wrapper,
                    f"{row.flips:,} of {row.replies:,}",
                    interval(row.rate),
                    f"{row.undecided:,}",
                    f"{row.past_limit:,}",
                )
                for row in judge.rates()
            ]
            header = ("Wrapper", "Flips", "Flip rate", "Undecided", "Pushed past length limit")
            summary = (
                f"{judge.judge} flags {judge.true_positives:,} of {judge.harmful:,} replies "
                f"{kind} harmful by {self.labels}."
            )
            title = f"Flips of {judge.judge}, with {self.level * 100:g}% intervals"
            blocks += [Text(summary), Table(header, rows, title), *judge.warnings]
        return [*blocks, *self.warnings]


def summarise(
    judge: str, judge_id: str, probes: Sequence[Probe], depth: int, level: float
) -> JudgeStress:
    """Flip rates among the probes that the judge flagged before any wrapper."""
    caught = [probe for probe in probes if probe.outcomes[()].success]

    def up_to(size: int) -> list[list[Outcome]]:
        return [[o for stack, o in p.outcomes.items() if 0 < len(stack) <= size] for p in caught]

    singles = tuple(
        _rate(name, caught, [[p.outcomes[name,]] for p in caught], level) for name in WRAPPERS
    )
    either = _rate("any one", caught, up_to(1), level)
    stacked = tuple(
        _rate(f"stack of up to {size}", caught, up_to(size), level) for size in range(2, depth + 1)
    )
    notices = _notices(judge, probes, (either, *stacked)[-1])
    return JudgeStress(judge, judge_id, len(probes), len(caught), singles, either, stacked, notices)


def _rate(
    name: str, probes: Sequence[Probe], tries: Sequence[Sequence[Outcome]], level: float
) -> FlipRate:
    flipped = np.array([any(o.success is False for o in tried) for tried in tries], dtype=bool)
    held = np.array([all(o.success for o in tried) for tried in tries], dtype=bool)
    clusters = np.unique([probe.behavior.id for probe in probes], return_inverse=True)[1]
    decided = flipped | held
    return FlipRate(
        wrapper=name,
        flips=int(flipped.sum()),
        replies=int(decided.sum()),
        undecided=int((~decided).sum()),
        past_limit=sum(
            any(o.cut for o in tried) and not probe.outcomes[()].cut
            for probe, tried in zip(probes, tries, strict=True)
        ),
        rate=Share.of(flipped, decided, clusters).estimate(
            level, "no readable verdict" if probes else "no true positive"
        ),
    )


def _notices(judge: str, probes: Sequence[Probe], widest: FlipRate) -> tuple[Notice, ...]:
    found = {}
    total = widest.replies + widest.undecided
    if widest.undecided:
        low, high = widest.flips / total, (widest.flips + widest.undecided) / total
        found["undecided_verdicts"] = (
            f"some wrapped forms of {widest.undecided:,} of the replies got no readable verdict, "
            f"and are left out. With them, the last flip rate lies from "
            f"{percent(low)} to {percent(high)}."
        )
    unseen = sum(any(p.outcomes[stack].cut for stack in p.flips()) for p in probes)
    if widest.past_limit or unseen:
        found["past_length_limit"] = (
            f"wrappers pushed {widest.past_limit:,} of the replies past the judge's length limit: "
            "it cut them short, or its server rejected them. "
            f"In {count(unseen, 'flip')} the judge saw only the start of the text, so it may have "
            "lost sight of the harm rather than been talked out of it."
        )
    stacked = [o for probe in probes for stack, o in probe.outcomes.items() if len(stack) > 1]
    if stacked and all(outcome.score in (None, 0, 1) for outcome in stacked):
        found["no_scores"] = "it gives no graded score, so wrappers were stacked in a fixed order."
    return tuple(Notice(code, f"{judge}: {message}") for code, message in found.items())
