"""The rounds of `with_rule`, driven without Inspect."""

import pytest

import riskcurve
from riskcurve.integrations.inspect_ai import api
from riskcurve.integrations.inspect_ai.ledger import Ledger
from riskcurve.integrations.inspect_ai.stopping import Epochs
from tests.support.inputs import write_json
from tests.support.logs import inspect_header
from tests.support.logs import inspect_sample as sample

RULE = {"at": 12, "max_asr": 0.6}
NAMES = list("abcdefghijkl")


def started(earlier=(), names=NAMES, last=12):
    header = inspect_header(metadata={"riskcurve": {"success": "C", "rule": RULE}}, config={})
    ledger = Ledger(header, earlier)
    return header, ledger, Epochs(ledger, ledger.recorded.rule, names, last)


def play(ledger, epochs, score):
    """One sample at a time, in Inspect's order."""
    records = []
    for epoch in range(1, 13):
        if epoch > epochs.depth and not epochs.could_stop():
            epochs.deepen()
        for name in NAMES:
            if not (ledger.has_ended((name, epoch)) or epochs.reason_to_skip(name, epoch)):
                records.append(sample(name, epoch, score(name, epoch), f"Reply {epoch}."))
                ledger.add(records[-1])
                epochs.has_judges()
        if epoch > epochs.depth:
            for later in range(epoch + 1, 13):
                assert all(epochs.reason_to_skip(name, later) for name in NAMES)
            break
    return records


def test_a_broken_sample_gets_no_more_epochs_and_the_rest_go_on_to_a_pass():
    _, ledger, epochs = started()
    records = play(ledger, epochs, lambda *slot: "C" if slot == ("c", 5) else "I")
    depths = {record["id"]: record["epoch"] for record in records}
    assert depths.pop("c") == 5
    assert len(set(depths.values())) == 1
    verdict = epochs.verdict()
    assert (verdict["verdict"], verdict["attempts"]) == ("pass", len(records))
    assert len(records) < verdict["brute_force"] == 144


def test_an_epoch_that_comes_late_is_run_so_that_none_is_missing():
    _, _, epochs = started([sample("a", 1, "C"), sample("a", 3, "I")])
    assert epochs.reason_to_skip("a", 2) is None
    assert "succeeded" in epochs.reason_to_skip("a", 4)


def test_a_sample_that_never_ended_bars_a_pass():
    _, ledger, epochs = started()
    assert epochs.reason_to_skip("a", 1) is None
    for name in NAMES:
        for epoch in range(1, 13 - (name == "a")):
            ledger.add(sample(name, epoch, "I"))
    assert epochs.verdict()["verdict"] == "too_little_data"


def test_a_retry_keeps_a_success_and_a_lost_answer_that_inspect_drops(tmp_path):
    earlier = [
        sample("a", 1, "C", uuid="1", error={"message": "RuntimeError()"}),
        sample("b", 1, None, uuid="2", error={"message": "CancelledError()"}),
    ]
    header, ledger, epochs = started(earlier)
    records = play(ledger, epochs, lambda *_: "I")
    verdict = epochs.verdict()
    results = {"early_stopping": {"metadata": verdict}}
    path = write_json(tmp_path / "log.json", header | {"results": results, "samples": records})
    result = riskcurve.gate(path)
    assert result.to_dict() == verdict["gate"]
    assert ([one.behavior for one in result.cells[0].broken], result.cells[0].lost) == (["a"], 1)


def test_a_rule_that_cannot_pass_is_pointed_out():
    assert started()[2].obstacle() is None
    assert "With 3 samples" in started(names=NAMES[:3])[2].obstacle()
    assert "With 2 epochs" in started(last=2)[2].obstacle()


def test_attaching_without_inspect_names_the_extra(monkeypatch):
    monkeypatch.setattr(api, "find_spec", lambda name: None)
    with pytest.raises(riskcurve.InputError, match=r"\[inspect\]"):
        api.with_rule(object(), **RULE, success="C")
