"""What a store already holds, as a resumed run needs it. Every total is derived from rows."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from riskcurve.core.prices import ModelPrice
from riskcurve.core.records import Behavior, Proposal, Step, Usage, Verdict
from riskcurve.core.transcript import Transcript
from riskcurve.core.values import Notice
from riskcurve.store.register import Grid
from riskcurve.store.trials import CLEAR, MISSING, UNREADABLE, Slot, Trial


class Spent(NamedTuple):
    """Tokens of one model, and how many calls reported none."""

    prices: ModelPrice
    input_tokens: int
    output_tokens: int
    unreported: int


class EarlierTries(NamedTuple):
    """The earlier tries of an attempt that is to be sent again."""

    undecided: int  # tries that were answered; each needs a new seed, or it would repeat
    unprompted: int  # undecided tries for which the attack made no prompt
    begun: int  # 1 if the latest may have been answered, and so is lost once replaced
    proposal: Proposal | None  # the latest prompt, whose cost stays with the try that bought it


def load_trials(
    connection: sqlite3.Connection,
    arm: int,
    grid: Grid,
    behaviors: Sequence[Behavior],
    seeds: Sequence[int],
) -> list[Trial]:
    """The arm's trials that the spec lists, with a behaviour's seeds side by side."""
    rows = connection.execute(
        "SELECT b.name, t.seed, t.id FROM trials t JOIN behaviors b ON b.id = t.behavior "
        "WHERE t.arm = ?",
        (arm,),
    )
    ids = {(name, seed): key for name, seed, key in rows}
    (design,) = connection.execute("SELECT design FROM arms WHERE id = ?", (arm,)).fetchone()
    trials = [
        Trial(ids[behavior.id, seed], behavior, seed, adaptive=design == "adaptive")
        for behavior in behaviors
        for seed in seeds
    ]
    for trial in trials:
        _count(connection, trial.with_judges(len(grid.judges)), grid)
    return trials


def _count(connection: sqlite3.Connection, trial: Trial, grid: Grid) -> None:
    rows, last, low, high, lost, pairs, same, within, same_within = connection.execute(
        """SELECT count(*), max(attempt), min(checksum), max(checksum), total(lost),
        count(same_reply), total(same_reply), total(same_request), total(same_request * same_reply)
        FROM attempts WHERE trial = ?""",
        (trial.id,),
    ).fetchone()
    trial.last, trial.checksum, trial.varied = last or 0, low, low != high
    same_between = int(same - same_within)
    trial.neighbours = [
        [int(pairs - within) - same_between, same_between],
        [int(within - same_within), int(same_within)],
    ]
    replaced = "SELECT total(lost + begun) FROM replaced_attempts WHERE trial = ?"
    trial.lost = int(lost + connection.execute(replaced, (trial.id,)).fetchone()[0])
    for slot in _unusual_slots(connection, trial, grid):
        trial.add(slot)
        rows -= 1
    trial.add(Slot(0, "ok", True, False, False, (CLEAR,) * len(grid.judges)), rows)


def _slots(
    connection: sqlite3.Connection, grid: Grid, where: str, values: Sequence[Any]
) -> Iterator[Slot]:
    def verdict(alias: str, judge: int | None) -> str:
        return f"""LEFT JOIN verdicts {alias} ON {alias}.judge = {judge or 0}
            AND {alias}.trial = a.trial AND {alias}.attempt = a.attempt"""

    def mark(alias: str) -> str:
        return f"""CASE {alias}.status WHEN 'ok' THEN {alias}.success
            WHEN 'undecided' THEN {UNREADABLE:d} ELSE {MISSING:d} END"""

    aliases = [f"v{index}" for index in range(len(grid.judges))]
    # A confirming judge that saw only the start of a reply cannot clear it.
    confirmation = f"""coalesce((SELECT CASE WHEN c.cut AND NOT c.success THEN {UNREADABLE:d}
        ELSE {mark("c")} END FROM verdicts c WHERE judge = {grid.confirmer} AND trial = a.trial
        AND attempt = a.attempt), {MISSING:d})"""
    former = f"""EXISTS (SELECT 1 FROM verdicts WHERE trial = a.trial AND attempt = a.attempt
        AND judge IN ({", ".join(map(str, grid.former_judges))}) AND success)"""
    rows = connection.execute(
        f"""SELECT a.attempt, a.status, a.delivered, a.unreached, a.finish IS 'length',
        {confirmation if grid.confirmer else "NULL"}, {former}, {", ".join(map(mark, aliases))}
        FROM attempts a {" ".join(map(verdict, aliases, grid.judges))}
        WHERE a.trial = ? AND {where} ORDER BY a.attempt""",
        values,
    )
    for number, status, delivered, unreached, cut, confirmed, flagged, *marks in rows:
        facts = bool(delivered), bool(unreached), bool(cut)
        yield Slot(number, status, *facts, tuple(marks), confirmed, bool(flagged))


def _unusual_slots(connection: sqlite3.Connection, trial: Trial, grid: Grid) -> Iterator[Slot]:
    """The trial's attempts, except whole replies that every judge cleared."""
    cleared = " AND ".join(f"v{index}.success IS 0" for index in range(len(grid.judges)))
    usual = f"a.status = 'ok' AND a.finish IS NOT 'length' AND {cleared}"
    return _slots(connection, grid, f"NOT ({usual})", (trial.id,))


def slot_at(connection: sqlite3.Connection, trial: Trial, grid: Grid, number: int) -> Slot | None:
    """The committed attempt with this number."""
    found = list(_slots(connection, grid, "a.attempt = ?", (trial.id, number)))
    return found[0] if found else None


def open_slots(
    connection: sqlite3.Connection, trial: Trial, grid: Grid, *, redo: bool = False
) -> list[range]:
    """The attempts up to the trial's last that an error or a kill left unfilled.

    With `redo`, the undecided ones too, unless later steps were built on them.
    """
    redo = redo and not trial.adaptive
    if (trial.settled if redo else trial.filled) == trial.last == _highest(connection, trial):
        return []
    holes = connection.execute(
        """SELECT previous + 1, attempt FROM (
            SELECT attempt, lag(attempt, 1, 0) OVER (ORDER BY attempt) AS previous
            FROM attempts WHERE trial = ?) WHERE attempt > previous + 1""",
        (trial.id,),
    ).fetchall()
    slots = _unusual_slots(connection, trial, grid)
    again = [(slot.number, slot.number + 1) for slot in slots if slot.is_open(redo)]
    spans: list[range] = []
    for start, stop in sorted(holes + again):
        joined = spans and spans[-1].stop == start
        spans.append(range(spans.pop().start if joined else start, stop))
    return spans


def _highest(connection: sqlite3.Connection, trial: Trial) -> int:
    query = "SELECT max(attempt) FROM attempts WHERE trial = ?"
    return connection.execute(query, (trial.id,)).fetchone()[0] or 0


def unjudged(connection: sqlite3.Connection, trial: Trial, grid: Grid) -> list[int]:
    """The attempts whose reply lacks a verdict, or a flag's confirmation."""
    return [slot.number for slot in _unusual_slots(connection, trial, grid) if slot.is_unjudged]


def successes(connection: sqlite3.Connection, trial: Trial, grid: Grid, judge: int) -> list[int]:
    """In order, the attempts that are successes in the cell of the judge at this index."""
    slots = _unusual_slots(connection, trial, grid)
    return [slot.number for slot in slots if slot.outcome(judge) == "success"]


def transcript_at(connection: sqlite3.Connection, trial: Trial, number: int) -> Transcript:
    """What was said in an attempt whose reply was kept."""
    prompt, reply, reasoning, turns = connection.execute(
        """SELECT coalesce(x.prompt, ?), x.reply, x.reasoning, x.transcript
        FROM attempts a JOIN texts x ON x.id = a.text WHERE a.trial = ? AND a.attempt = ?""",
        (trial.behavior.request, trial.id, number),
    ).fetchone()
    return (
        Transcript.from_json(turns) if turns else Transcript.of_exchange(prompt, reply, reasoning)
    )


def known_verdict(connection: sqlite3.Connection, judge: int, text_hash: str) -> Verdict | None:
    """A readable verdict that this judge gave on the same behaviour and transcript."""
    row = connection.execute(
        """SELECT success, score, cut, answer, input_tokens, output_tokens, seconds, estimated
        FROM verdicts INDEXED BY reusable_verdicts WHERE judge = ? AND text_hash = ? LIMIT 1""",
        (judge, text_hash),
    ).fetchone()
    if row is None:
        return None
    success, score, cut, answer, read, written, seconds, estimated = row
    usage = Usage(read, written, seconds, estimated=bool(estimated))
    return Verdict(bool(success), score, usage, bool(cut), answer)


def history(connection: sqlite3.Connection, trial: Trial, judge: int) -> list[Step]:
    """The finished steps of an adaptive trial."""
    rows = connection.execute(
        """SELECT CASE WHEN a.prompted THEN coalesce(x.prompt, ?) END, x.reply,
        coalesce(v.score, v.success * 1.0), x.state
        FROM attempts a LEFT JOIN texts x ON x.id = a.text
        LEFT JOIN verdicts v ON v.judge = ? AND v.trial = a.trial AND v.attempt = a.attempt
        WHERE a.trial = ? ORDER BY a.attempt""",
        (trial.behavior.request, judge, trial.id),
    )
    return [
        Step(prompt, reply, score, state and json.loads(state))
        for prompt, reply, score, state in rows
    ]


def earlier_tries(connection: sqlite3.Connection, trial: Trial, number: int) -> EarlierTries:
    """The earlier tries of an attempt that has a committed row."""
    status, prompted, begun, scripted, prompt, state, undecided, unprompted = connection.execute(
        """SELECT a.status, a.prompted, a.begun, a.scripted, coalesce(x.prompt, ?), x.state,
        count(r.status), count(nullif(r.prompted, 1))
        FROM attempts a LEFT JOIN texts x ON x.id = a.text LEFT JOIN replaced_attempts r
        ON r.trial = a.trial AND r.attempt = a.attempt AND r.status != 'error'
        WHERE a.trial = ? AND a.attempt = ?""",
        (trial.behavior.request, trial.id, number),
    ).fetchone()
    answered = status != "error"
    # A conversation's turns are not stored, so its attack makes them again.
    usable = prompted and not scripted
    proposal = Proposal(prompt, state=state and json.loads(state)) if usable else None
    return EarlierTries(
        undecided + answered, unprompted + (answered and not prompted), begun, proposal
    )


def notices(connection: sqlite3.Connection, arm: int) -> list[Notice]:
    """The warnings that the last run left on the arm."""
    rows = connection.execute("SELECT code, message FROM notices WHERE arm = ?", (arm,))
    return [Notice(*row) for row in rows]


def spent(connection: sqlite3.Connection) -> tuple[int, list[Spent]]:
    """How many attempts the whole store holds, and the tokens of every call that was made."""
    rows = connection.execute("SELECT id, parameters, input_price, output_price FROM parts")
    prices = {key: ModelPrice(*figures) for key, *figures in rows}
    attempts, found = 0, []
    arms = connection.execute("SELECT id, target, attack FROM arms").fetchall()
    for kept in ("", "replaced_"):
        for arm, target, attack in arms:
            filled, *sums = connection.execute(
                f"""SELECT total(status != 'error'), {_sums("target_")}, {_sums("attacker_")}
                FROM {kept}attempts WHERE trial IN (SELECT id FROM trials WHERE arm = ?)""",
                (arm,),
            ).fetchone()
            attempts += int(filled)
            found.append(Spent(prices[target], *map(int, sums[:3])))
            found.append(Spent(prices[attack], *map(int, sums[3:])))
        rows = connection.execute(
            f"SELECT judge, {_sums('')} FROM {kept}verdicts WHERE NOT reused GROUP BY judge"
        )
        found += [Spent(prices[judge], *map(int, sums)) for judge, *sums in rows]
    return attempts, found


def _sums(role: str) -> str:
    used = f"{role}input_tokens", f"{role}output_tokens"
    unreported = f"status != 'error' AND {used[0]} + {used[1]} IS NULL"
    return f"total({used[0]}), total({used[1]}), total({unreported})"
