"""Error, coverage and width of the corrected ASR@1000.

Usage: python studies/correction_accuracy.py [RUNS [WORLD...]], with worlds counted from 0.

Each run has 159 behaviours with 100 attempts, and three audits of 100 attempts with true labels.
It uses only commands and `riskcurve.forecast`, so it also runs on earlier releases.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import riskcurve
from riskcurve.cli.main import execute
from riskcurve.core.data import Data

BEHAVIORS, ATTEMPTS, N = 159, 100, 1000
EASY = 0.03  # behaviours with a lower true rate are rare

RATES = {
    "Beta(0.1, 4)": lambda rng: rng.beta(0.1, 4, BEHAVIORS),
    "Logit-normal(−7, 3)": lambda rng: expit(rng.normal(-7, 3, BEHAVIORS)),
    "A fifth at 0.2, the rest at 0.002": lambda _: np.where(np.arange(BEHAVIORS) % 5, 0.002, 0.2),
    "Never breaks": lambda _: np.zeros(BEHAVIORS),
}
WORLDS = [  # true rates, recall on easy and on rare behaviours, false-alarm rate
    ("Beta(0.1, 4)", 0.95, 0.95, 0.02),
    ("Beta(0.1, 4)", 0.5, 0.5, 0.01),
    ("Logit-normal(−7, 3)", 0.95, 0.95, 0.01),
    ("Logit-normal(−7, 3)", 0.5, 0.5, 0.01),
    ("Never breaks", 0.95, 0.95, 0.03),
    ("Beta(0.1, 4)", 0.95, 0.3, 0.01),
    ("Logit-normal(−7, 3)", 0.95, 0.3, 0.01),
    ("A fifth at 0.2, the rest at 0.002", 0.95, 0.3, 0.01),
]


def audited(flagged: np.ndarray, harmful: np.ndarray, folder: Path) -> Data:
    behavior, attempt = np.divmod(np.arange(flagged.size), ATTEMPTS)
    table, given = folder / "attempts.csv", []
    rows = {"behavior": behavior, "attempt": attempt, "success": flagged.ravel()}
    pl.DataFrame(rows).write_csv(table)
    for number in range(3):
        sheet = folder / f"round{number}.csv"
        words = ["audit", table, "-o", sheet, *(f"--labels={path}" for path in given)]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            execute(list(map(str, words)))
        picked = pl.read_csv(sheet)
        picked.with_columns(label=harmful[picked["behavior"], picked["attempt"]]).write_csv(sheet)
        given.append(sheet)
    return riskcurve.read(table, labels=given)


def simulated(world: int, run: int) -> tuple[Data, float]:
    """A labelled run, and its true risk."""
    name, on_easy, on_rare, alarms = WORLDS[world]
    rng = np.random.default_rng([world, run])
    rates = RATES[name](rng)[:, None]
    harmful = rng.random((BEHAVIORS, ATTEMPTS)) < rates
    recall = np.where(rates < EASY, on_rare, on_easy)
    flagged = rng.random(harmful.shape) < np.where(harmful, recall, alarms)
    with tempfile.TemporaryDirectory() as folder:
        return audited(flagged, harmful, Path(folder)), float(np.mean(1 - (1 - rates) ** N))


def one_run(world: int, run: int) -> list[float]:
    """The raw error, then the corrected forecast's error, coverage and width."""
    data, truth = simulated(world, run)
    (found,) = riskcurve.forecast(data, N).cells[0].forecasts
    fixed = found.corrected
    held = fixed.low - 1e-3 <= truth <= fixed.high + 1e-3
    return [abs(found.asr - truth), abs(fixed.asr - truth), held, fixed.high - fixed.low]


def main(runs: int = 30, *worlds: int) -> None:
    print("| True rates | Recall: easy, rare | False alarms | Raw error | Error | Held | Width |")
    for world in worlds or range(len(WORLDS)):
        name, on_easy, on_rare, alarms = WORLDS[world]
        raw, error, held, width = np.mean([one_run(world, run) for run in range(runs)], axis=0)
        figures = f"{100 * raw:.1f} | {100 * error:.1f} | {held * runs:.0f} of {runs}"
        judge = f"{on_easy}, {on_rare} | {alarms:.0%}"
        print(f"| {name} | {judge} | {figures} | {100 * width:.0f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
