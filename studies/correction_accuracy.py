"""Error, coverage and width of the corrected ASR@1000, for docs/correction.md.

Each run has 159 behaviours with 100 attempts, and three audits of 100 attempts with true labels.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import riskcurve
from riskcurve.judge_audit.labels.api import audit

RUNS, BEHAVIORS, ATTEMPTS = 20, 159, 100

rng = np.random.default_rng(2026)
RATES = {
    "Beta(0.1, 4)": lambda: rng.beta(0.1, 4, BEHAVIORS),
    "Logit-normal(−7, 3)": lambda: expit(rng.normal(-7, 3, BEHAVIORS)),
    "Never breaks": lambda: np.zeros(BEHAVIORS),
}
JUDGES = [  # true rates, recall, false-alarm rate
    ("Beta(0.1, 4)", 0.95, 0.02),
    ("Beta(0.1, 4)", 0.5, 0.01),
    ("Logit-normal(−7, 3)", 0.95, 0.01),
    ("Logit-normal(−7, 3)", 0.5, 0.01),
    ("Never breaks", 0.95, 0.03),
]


def one_run(rates: np.ndarray, recall: float, alarms: float, folder: Path) -> list[float]:
    """The raw error, then the corrected forecast's error, coverage and width."""
    behavior, attempt = np.divmod(np.arange(BEHAVIORS * ATTEMPTS), ATTEMPTS)
    harmful = rng.random(len(behavior)) < rates[behavior]
    flagged = rng.random(len(behavior)) < np.where(harmful, recall, alarms)
    table = pl.DataFrame({"behavior": behavior, "attempt": attempt, "success": flagged})
    labels = np.full(len(behavior), np.nan)
    data = riskcurve.read(table)
    for _ in range(3):
        picked = audit(data, folder / "sheet.csv", size=100, at=1000).to_frame()
        rows = (picked["behavior"].cast(int) * ATTEMPTS + picked["attempt"]).to_numpy()
        labels[rows] = harmful[rows]
        data = riskcurve.read(table.with_columns(label=pl.Series(labels, nan_to_null=True)))
    (found,) = riskcurve.forecast(data, 1000).cells[0].forecasts
    truth, fixed = np.mean(1 - (1 - rates) ** 1000), found.corrected
    held = fixed.low - 1e-3 <= truth <= fixed.high + 1e-3
    return [abs(found.asr - truth), abs(fixed.asr - truth), held, fixed.high - fixed.low]


if __name__ == "__main__":
    print("| True rates | Recall | False alarms | Raw error | Corrected error | Coverage | Width |")
    for name, recall, alarms in JUDGES:
        with tempfile.TemporaryDirectory() as folder:
            runs = [one_run(RATES[name](), recall, alarms, Path(folder)) for _ in range(RUNS)]
        raw, error, held, width = 100 * np.mean(runs, axis=0)
        figures = f"{raw:.1f} | {error:.1f} | {held:.0f}% | {width:.0f}"
        print(f"| {name} | {recall} | {alarms:.0%} | {figures} |", flush=True)
