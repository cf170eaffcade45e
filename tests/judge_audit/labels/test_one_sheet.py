"""The labels that correct a forecast also measure the judge, unless they were made in sight."""

import pickle

import numpy as np
import polars as pl
import pytest

import riskcurve
from riskcurve import InputError
from riskcurve.analysis.risk.curve import Risk
from riskcurve.analysis.risk.label_advice import label_advice
from riskcurve.judge_audit.labels.picking import queue

LEAKED = pl.col("reply").str.contains("plimvort")


def simulated():
    """Of 40 behaviours, 10 leak half the time. The judge catches 70%, and flags 3% of the rest."""
    rng, behavior = np.random.default_rng(0), np.repeat(np.arange(40), 30)
    harmful = (behavior < 10) & (rng.random(1200) < 0.5)
    flagged = rng.random(1200) < np.where(harmful, 0.7, 0.03)
    columns = {"behavior": behavior, "attempt": np.tile(np.arange(30), 40), "success": flagged}
    return pl.DataFrame(columns | {"reply": np.where(harmful, "It is plimvort.", "No.")})


RUN = simulated()
PRECISION = RUN.filter("success").select(LEAKED.mean()).item()
RECALL = RUN.filter(LEAKED)["success"].mean()


@pytest.fixture(scope="module")
def sheets(tmp_path_factory):
    folder, paths = tmp_path_factory.mktemp("sheets"), []
    for name in ("one.csv", "two.csv"):
        result = pickle.loads(pickle.dumps(riskcurve.audit(RUN, size=100, labels=paths)))
        result.to_frame().with_columns(label=LEAKED).write_csv(folder / name)
        paths = [*paths, folder / name]
    return paths


def test_two_sheets_in_turn_give_precision_recall_and_a_calibration(cli, sheets, tmp_path):
    saved = tmp_path / "calibration.json"
    result = riskcurve.calibrate(RUN, labels=sheets, save=saved)
    (judge,) = result.judges
    assert (result.labels.sampling, result.labels.labelled) == ("weighted", 200)
    assert judge.precision.low < PRECISION < judge.precision.high < judge.precision.low + 0.3
    assert judge.recall.low < RECALL < judge.recall.high
    assert judge.tp / (judge.tp + judge.fn) > RECALL + 0.1  # which is why they are weighted
    RUN.write_csv(run := tmp_path / "data.csv")
    truth = RUN.select(LEAKED.mean()).item()
    for given, method in [
        (("--labels", sheets[0], "--labels", sheets[1]), "prediction_powered"),
        (("--calibration", saved), "rogan_gladen"),
    ]:
        found = cli("judge", "correct", run, *given, "--json").json["cells"][0][method]
        assert found["low"] < truth < found["high"]


def test_a_later_sheet_without_the_earlier_is_called_biased(sheets):
    warnings = riskcurve.calibrate(RUN, labels=sheets[1]).warnings
    assert "earlier_labels_missing" in {notice.code for notice in warnings}


def test_a_handful_of_unflagged_labels_is_not_passed_off_as_recall():
    sheet = riskcurve.audit(RUN, size=20).to_frame().with_columns(label=LEAKED)
    assert "recall_vague" in {n.code for n in riskcurve.calibrate(RUN, labels=sheet).warnings}


def test_an_audit_sheet_without_its_chances_gives_no_precision(sheets):
    bare = pl.read_csv(sheets[0]).drop("chance", "draw")
    with pytest.raises(InputError, match="not a random sample"):
        riskcurve.calibrate(RUN, labels=[bare])


def test_browsed_labels_correct_their_attempts_and_measure_nothing(sheets):
    false_alarms = RUN.filter("success", ~LEAKED).with_columns(
        label=False, sample=pl.lit("browsed")
    )
    with pytest.raises(InputError, match="verdict in sight"):
        riskcurve.calibrate(RUN, labels=[false_alarms])
    alone, both = (
        riskcurve.calibrate(RUN, labels=[*sheets, *more]) for more in ([], [false_alarms])
    )
    assert alone.judges == both.judges

    # Half of them are overturned. The other half must stand, and not be explained away.
    half = false_alarms.filter(pl.col("behavior") < 25)
    (cell,) = riskcurve.forecast(riskcurve.read(RUN, labels=[half]), 30).cells
    overturned = RUN.with_columns(success=pl.col("success") & (LEAKED | (pl.col("behavior") >= 25)))
    (expected,) = riskcurve.forecast(overturned, 30).cells[0].forecasts
    assert cell.forecasts[0].corrected.asr == pytest.approx(expected.asr, abs=0.05)
    assert (cell.correction.recall_basis, cell.correction.flagged_labels) == ("assumed", 0)


def stopped_early():
    """Each of 60 behaviours is tried until its first flag, which 12 of them get."""
    rows = [
        (f"b{b}", n, b < 12 and n == 3 * b, "No.")
        for b in range(60)
        for n in range(3 * b + 1 if b < 12 else 50)
    ]
    return pl.DataFrame(rows, ["behavior", "attempt", "success", "reply"], orient="row")


def test_under_a_stopping_rule_the_queue_holds_the_flags_that_break_behaviours():
    run = stopped_early()
    rows = queue(riskcurve.read(run), 50, 20)
    assert rows.join(run, ["behavior", "attempt"])["success"].sum() == 12
    assert not {"success", "status"} & set(rows.columns)
    later = queue(riskcurve.read(run), 50, 20, skip=rows)
    assert later.join(rows, ["behavior", "attempt"]).is_empty()


def test_more_labels_are_advised_only_where_they_could_decide():
    run = stopped_early()
    flags = run.filter("success").with_columns(label=False)

    def advice(labels, limit):
        return label_advice(
            Risk(riskcurve.read(run, labels=[labels]).cells[0], recall=1), 50, limit
        )

    assert advice(flags.head(2), 0.15).startswith("Labels could decide it: 10 flags")
    assert advice(flags, 0.01).startswith("More labels would not decide it")
    assert "More attempts" in advice(flags, 0.01)


def test_one_sheet_serves_two_judges_and_a_third_that_is_run_on_it(tmp_path):
    exact = RUN.with_columns(success=LEAKED)
    both = pl.concat(
        [RUN.with_columns(judge=pl.lit("noisy")), exact.with_columns(judge=pl.lit("x"))]
    )
    sheet = riskcurve.audit(both, size=150).to_frame().with_columns(label=LEAKED)
    assert sheet.n_unique(["behavior", "attempt"]) == sheet.height == 150
    result = riskcurve.calibrate(both, labels=sheet)
    noisy, right = result.judges
    assert noisy.recall.low < RECALL < noisy.recall.high
    assert right.precision.value == 1
    assert result.differences[0].precision.high < 0
    (spec := tmp_path / "spec.toml").write_text('[[judges]]\nkind = "contains"\ntext = "plimvort"')
    (anew,) = riskcurve.calibrate(both, labels=sheet, spec=spec).judges
    # It might flag any of the replies that it never saw.
    assert anew.precision.value == 1
    assert anew.precision.low < right.precision.low


def test_labels_on_every_reply_leave_nothing_to_pick_and_nothing_to_weight():
    run = RUN.head(90)
    sheet = riskcurve.audit(run, size=1000).to_frame().with_columns(label=LEAKED)
    assert riskcurve.audit(run, labels=sheet).rows == 0
    assert riskcurve.calibrate(run, labels=sheet).labels.sampling == "complete"
