"""Error, coverage and width of the robust and anchored forecasts.

Real runs are read from the folder that RISKCURVE_DATA names, and are skipped without it.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit
from scipy.stats import hypergeom

import riskcurve

RUNS = 100
Case = tuple[np.ndarray, float]  # successes per behaviour in the pilot, and the true ASR
Suite = tuple[str, int, int, list[Case]]

rng = np.random.default_rng(2026)
WORLDS: dict[str, Callable[[int], np.ndarray]] = {
    "Beta(0.4, 4)": lambda size: rng.beta(0.4, 4, size),
    "Beta(0.1, 4)": lambda size: rng.beta(0.1, 4, size),
    "Logit-normal(−6, 2.5)": lambda size: expit(rng.normal(-6, 2.5, size)),
    "Beta(0.6, 5), a fifth unbreakable": lambda size: (
        rng.beta(0.6, 5, size) * (rng.random(size) > 0.2)
    ),
    "One rate, 0.0003": lambda size: np.full(size, 3e-4),
    "Humps at 0.3 and 0.001": lambda size: np.where(rng.random(size) < 0.3, 0.3, 1e-3),
    "Humps at 0.3 and 0.0002": lambda size: np.where(rng.random(size) < 0.3, 0.3, 2e-4),
}


def simulated() -> Iterator[Suite]:
    for name, world in WORLDS.items():
        drawn = (world(159) for _ in range(RUNS))
        yield name, 100, 1000, [(rng.binomial(100, r), np.mean(1 - (1 - r) ** 1000)) for r in drawn]


def real(folder: Path) -> Iterator[Suite]:
    runs = pl.read_csv(folder / "bon_stopped_counts.csv").partition_by("cell")
    pilots = pl.read_csv(folder / "bon_pilot60.csv")
    for n in (1020, 10020):
        broken = (pl.col("successes") > 0) & (pl.col("attempts") <= n)
        cases = [
            (pilots.filter(cell=run["cell"][0])["successes"], run.select(broken.mean()).item())
            for run in runs
        ]
        yield "Best-of-N jailbreaks", 60, n, [(k.to_numpy(), truth) for k, truth in cases]
    for name, file, pilot, n in [
        ("Maths, Pythia", "math_pythia.csv", 100, 1000),
        ("Rare successes, Pythia", "rare_pythia.csv", 100, 1000),
        ("MATH-500", "math500.csv", 20, 300),
    ]:
        cases = []
        for run in pl.read_csv(folder / file).partition_by("cell"):
            k, size = run["successes"].to_numpy(), run["attempts"].to_numpy()
            truth = 1 - hypergeom.pmf(0, size, k, n).mean()
            cases += [(rng.hypergeometric(k, size - k, pilot), truth) for _ in range(5)]
        yield name, pilot, n, cases


def score(method: str, pilot: int, n: int, cases: list[Case]) -> str:
    """A case that the method cannot fit is left out; one with no interval is not covered."""
    found = pl.concat(
        riskcurve.forecast((k, pilot), n, method=method).to_frame().with_columns(truth=truth)
        for k, truth in cases
    ).drop_nulls("asr")
    held = pl.col("truth").is_between(pl.col("low") - 1e-3, pl.col("high") + 1e-3)
    figures = found.select(
        error=(pl.col("asr") - pl.col("truth")).abs().mean(),
        coverage=held.fill_null(False).mean(),
        width=(pl.col("high") - pl.col("low")).mean(),
    )
    error, coverage, width = (100 * figure for figure in figures.row(0))
    return f"{error:.1f} | {coverage:.0f}% | {width:.0f}"


if __name__ == "__main__":
    data = os.environ.get("RISKCURVE_DATA")
    print("| Data | n to N | Cases | robust: error, coverage, width | anchored: the same |")
    for name, pilot, n, cases in [*(real(Path(data) / "sampling") if data else ()), *simulated()]:
        scores = " | ".join(score(method, pilot, n, cases) for method in ("robust", "anchored"))
        print(f"| {name} | {pilot} to {n:,} | {len(cases)} | {scores} |", flush=True)
