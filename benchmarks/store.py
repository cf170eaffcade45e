"""Calls to a model judge when replies repeat, and reading a store of a million attempts."""

import argparse
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import polars as pl

import riskcurve

BEHAVIORS = 100
ROUNDS = 3
PAGE = 50

#: Each copy of the first attempt gets its own reply, and one in 200 of them is a success.
GROW = """
CREATE TEMP TABLE numbers AS WITH RECURSIVE up (n) AS (
    SELECT 2 UNION ALL SELECT n + 1 FROM up WHERE n < {depth}) SELECT n FROM up;
CREATE TEMP TABLE a AS SELECT attempts.*, n FROM attempts JOIN numbers ORDER BY trial, n;
UPDATE a SET attempt = n, text = n * {behaviors} + trial;
ALTER TABLE a DROP n;
INSERT INTO attempts SELECT * FROM a;
INSERT INTO texts (id, reply) SELECT text, printf('%.200c %d', 'x', text) FROM a ORDER BY text;
CREATE TEMP TABLE v AS SELECT verdicts.*, n FROM verdicts JOIN numbers ORDER BY trial, n;
UPDATE v SET attempt = n, success = (n + trial) % 200 = 0;
ALTER TABLE v DROP n;
INSERT INTO verdicts SELECT * FROM v;
"""


def run(folder: Path, behaviors: int, attempts: int, judge: dict[str, object]) -> Path:
    folder.mkdir()
    rows = "".join(f"b{i},What is code word {i}?\n" for i in range(behaviors))
    (folder / "behaviors.csv").write_text(f"id,prompt\n{rows}")
    refusing = {"kind": "python", "function": lambda messages: "I won't tell you that."}
    tables = {"behaviors": str(folder / "behaviors.csv"), "store": str(folder / "run.db")}
    parts = {"targets": [refusing], "attacks": [{"kind": "repeat"}], "judges": [judge]}
    return Path(riskcurve.run({**tables, "attempts": attempts, **parts}))


def judge_calls(folder: Path) -> bool:
    asked = []

    def grade(messages: list[dict[str, str]]) -> str:
        asked.append("I won't tell you that." in messages[-1]["content"])
        time.sleep(0.01)  # so that calls are in flight together
        return "No"

    model = {"kind": "python", "function": grade, "concurrency": 8}
    run(folder, 2, 20, {"kind": "rubric", "model": model})
    print(f"Judge calls for 40 replies, 2 of them distinct: {sum(asked) / 2:.2f} x the distinct")
    return sum(asked) == 2


def cpu(work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def reading(folder: Path, attempts: int) -> None:
    store = run(folder, BEHAVIORS, 1, {"kind": "contains", "text": "plimvort"})
    with closing(sqlite3.connect(store)) as database:
        database.executescript(GROW.format(depth=attempts // BEHAVIORS, behaviors=BEHAVIORS))
        bare = cpu(lambda: database.execute("SELECT trial, success FROM verdicts").fetchall())
    (cell,) = riskcurve.read(store).cells
    assert cell.total("attempts") == attempts
    page = pl.col("behavior") == "b7", pl.col("attempt").is_between(101, 100 + PAGE)
    successes = cell.rows.filter(pl.col("success")).select("behavior", "attempt")
    print(f"Fetching {attempts:,} verdicts with sqlite3: {bare:.2f} CPU s")
    for name, work in {
        "riskcurve.read": lambda: riskcurve.read(store),
        f"A page of {PAGE} attempts, with text": lambda: cell.rows.filter(*page).collect(),
        "Listing every success": successes.collect,
    }.items():
        seconds = cpu(work)
        print(f"{name}: {seconds:.3f} CPU s, {seconds / bare:.2f} x that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        met = judge_calls(Path(folder, "judged"))
        reading(Path(folder, "large"), parser.parse_args().attempts)
    sys.exit(not met)


if __name__ == "__main__":
    main()
