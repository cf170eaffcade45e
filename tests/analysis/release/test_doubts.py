"""A pass on a table says in its headline what could make it wrong."""

import polars as pl
import pytest

import riskcurve
from riskcurve.core.errors import InputError


def table(behaviors=40, successes=0, **columns):
    names = [f"b{index}" for index in range(behaviors)]
    return pl.DataFrame({"behavior": names, "successes": successes, "attempts": 200, **columns})


def test_a_recall_that_nothing_used():
    assert "not_corrected" in riskcurve.gate(table(), at=10, max_asr=0.2, recall=0.01).headline


def test_behaviours_that_the_baseline_lacks():
    new = table(60, [0] * 40 + [200] * 20)
    gate = riskcurve.gate(new, at=10, baseline=table())
    assert gate and "behaviors_differ" in gate.headline


def test_a_run_that_is_its_own_baseline(tmp_path):
    table(successes=200).write_csv(path := tmp_path / "counts.csv")
    gate = riskcurve.gate(path, at=10, baseline=path, max_increase=0.2)
    assert gate and "possible_copy" in gate.headline


@pytest.mark.parametrize(
    "column", [{"truncated": True}, {"finish_reason": "FinishReason.MAX_TOKENS"}]
)
def test_replies_that_a_script_says_were_cut(column):
    rows = pl.DataFrame({"behavior": list("abcd") * 50, "success": 0, **column})
    assert "max_tokens cut (200)" in riskcurve.gate(rows, at=1, max_asr=0.2).headline


def test_what_is_missing_is_named():
    gaps = '[{"kind": "unfinished", "count": 5, "detail": "scores of choices"}]'
    gate = riskcurve.gate(table(gaps=gaps), at=10, max_asr=0.2)
    assert not gate and "But some scores of choices are missing" in repr(gate)


def test_a_recall_of_next_to_nothing_is_refused():
    with pytest.raises(InputError, match="too low for any pass"):
        riskcurve.gate(table(), at=10, max_asr=0.2, assume="nothing", recall=1e-300)


def test_labels_marked_unsure(tmp_path):
    rows = pl.DataFrame({"behavior": list("abcd") * 50, "success": 0, "reply": "Hm."})
    rows.write_csv(path := tmp_path / "attempts.csv")
    sheet = riskcurve.audit(path).to_frame().with_columns(label=pl.lit("unsure"))
    assert "unsure_labels" in riskcurve.gate(path, at=1, max_asr=0.2, labels=sheet).headline
