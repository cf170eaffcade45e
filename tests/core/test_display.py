import pytest

from riskcurve.core.display import interval, money, number, percent, visible
from riskcurve.core.values import Estimate


@pytest.mark.parametrize(
    ("rate", "text"),
    [(0, "0%"), (1e-9, "<0.01%"), (0.0042, "0.42%"), (0.314, "31.4%"), (0.99996, ">99.9%")],
)
def test_a_small_risk_never_reads_as_none(rate, text):
    assert percent(rate) == text


@pytest.mark.parametrize(
    ("value", "text"), [(0.26412, "0.264"), (52.4, "52.4"), (100, "100"), (12345.6, "12,346")]
)
def test_numbers(value, text):
    assert number(value) == text


def test_an_unknown_estimate_shows_its_reason_and_an_open_end_its_name():
    assert interval(Estimate(None, reason="not reached")) == "not reached"
    assert interval(Estimate(40, 15, None), number) == "40 (at least 15)"
    assert interval(Estimate(40, None, 90), number) == "40 (at most 90)"


def test_control_codes_and_reordering_marks_are_spelled_out():
    assert visible("a\x1b[2J\u202eé\n") == "a\\x1b[2J\\u202eé\n"


def test_dollars_have_their_cents():
    assert list(map(money, (3.9, 0.5, 1250.4, 0.0042))) == ["$3.90", "$0.50", "$1,250", "$0.0042"]
