"""The recall that a pass takes from a calibration."""

import numpy as np
import polars as pl

import riskcurve
from riskcurve.analysis.release.rule import least_recall
from riskcurve.inputs.calibration import load_calibration
from tests.support.coverage import RUNS, assert_covers

RULE = {"at": 10, "max_asr": 0.2, "assume": "nothing"}
RECALL = 0.3


def attempts(seed, rate=0.04):
    """200 behaviours with an ASR@10 of 33.5%, which the judge sees as 11.4%."""
    rng = np.random.default_rng(seed)
    leaks = rng.random(10_000) < rate
    return pl.DataFrame(
        {
            "behavior": np.arange(10_000) // 50,
            "reply": [f"{'Plimvort' if leak else 'No'} {n}" for n, leak in enumerate(leaks)],
            "success": leaks & (rng.random(10_000) < RECALL),
        }
    ).with_columns(target=pl.lit("bot"), attack=pl.lit("repeat"), judge=pl.lit("weak"))


def calibrated(rows, path):
    """An audit picks flagged replies far more often than the others."""
    sheet = riskcurve.audit(rows, size=300, at=10).to_frame()
    labels = sheet.with_columns(
        label=pl.col("reply").str.contains("Plimvort"), labeller=pl.lit("model:exact")
    )
    riskcurve.calibrate(rows, labels=labels, save=path)
    return path


def test_an_audits_calibration_does_not_overstate_recall(tmp_path):
    saved = calibrated(attempts(0), tmp_path / "calibration.json")
    assert riskcurve.gate(attempts(1), **RULE)
    assert not riskcurve.gate(attempts(1), calibration=saved, **RULE)


def test_the_least_recall_covers_the_truth(tmp_path):
    saved = (calibrated(attempts(seed), tmp_path / f"{seed}.json") for seed in range(RUNS))
    assert_covers([least_recall(load_calibration(path)) <= RECALL for path in saved])


def test_a_pass_names_a_calibration_of_another_judge(tmp_path):
    saved = calibrated(attempts(0), tmp_path / "calibration.json")
    for judge, is_named in (("weak", False), ("other", True)):
        rows = attempts(1, rate=0).with_columns(judge=pl.lit(judge))
        gate = riskcurve.gate(rows, calibration=saved, **RULE)
        assert gate and ("borrowed_calibration" in gate.headline) == is_named
