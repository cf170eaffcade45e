import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtri

from riskcurve.stats.judge.prevalence import (
    Confusion,
    beats_chance,
    ppi_mean,
    prediction_powered,
    rogan_gladen,
    times_precision,
)
from tests.support.coverage import assert_covers


@pytest.mark.parametrize("counts", [(120, 30, 25, 325), (9, 40, 30, 21), (40, 1, 0, 159)])
def test_prediction_powered_matches_ppi_python(counts):
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    arrays = (
        np.repeat([1.0, 0, 1, 0], counts),
        np.repeat([1.0, 1, 0, 0], counts),
        np.repeat([1.0, 0], [1400, 3600]),
    )
    low, high = np.ravel(ppi_mean_ci(*arrays, alpha=0.05))
    value, error = ppi_mean(1400, 5000, Confusion(*counts))
    assert value == pytest.approx(ppi_mean_pointestimate(*arrays).item(), abs=1e-9)
    assert ndtri(0.975) * error == pytest.approx((high - low) / 2, abs=1e-9)

    ours = prediction_powered(1400 + sum(counts[:2]), 5000 + sum(counts), Confusion(*counts), 0.95)
    assert low - 0.02 < ours.low <= low + 1e-9
    assert high - 1e-9 <= ours.high < high + 0.02


def test_point_estimates():
    labels = Confusion(tp=90, fp=10, fn=10, tn=190)  # recall 0.9, false alarms 0.05
    assert rogan_gladen(220, 1000, labels.rates, 0.95).value == pytest.approx(0.2)
    assert times_precision(220, 1000, labels.rates, 0.95).value == pytest.approx(0.198)


def test_a_flagged_share_far_below_the_false_alarm_rate_is_not_called_safe():
    assert rogan_gladen(5, 5000, Confusion(261, 46, 9, 280).rates, 0.95).value is None


def test_chance():
    assert beats_chance(Confusion(40, 10, 10, 40).rates, 0.95)
    assert beats_chance(Confusion(27, 23, 23, 27).rates, 0.95) is False
    assert beats_chance(Confusion(10, 40, 40, 10).rates, 0.95) is False
    assert beats_chance(Confusion(0, 5, 0, 95).rates, 0.95) is None


@pytest.mark.parametrize(
    ("rate", "recall", "alarms", "size"),
    [(0.3, 0.9, 0.1, 200), (0.02, 0.95, 0.01, 300), (0.1, 0.5, 0.02, 300), (0.9, 0.97, 0.2, 100)],
)
def test_coverage(rate, recall, alarms, size):
    rng = np.random.default_rng(0)
    cells = [rate * recall, (1 - rate) * alarms, rate * (1 - recall), (1 - rate) * (1 - alarms)]
    truths = {times_precision: rate * recall, rogan_gladen: rate, prediction_powered: rate}
    covered = {method: [] for method in truths}
    for _ in range(500):
        labels = Confusion(*map(int, rng.multinomial(size, cells)))
        flagged = labels.tp + labels.fp + rng.binomial(4000, cells[0] + cells[1])
        for method, truth in truths.items():
            if method is not rogan_gladen or beats_chance(labels.rates, 0.95):
                found = method(flagged, 4000 + size, evidence(method, labels), 0.95)
                if found.value is not None:
                    covered[method].append(found.low <= truth <= found.high)
    for hits in covered.values():
        assert len(hits) > 450
        assert_covers(hits)


def evidence(method, labels):
    return labels if method is prediction_powered else labels.rates


@given(st.tuples(*[st.integers(0, 20)] * 4).filter(sum), st.integers(0, 50), st.integers(0, 50))
def test_estimates_are_ordered_rates_with_width(counts, flagged, passed):
    labels = Confusion(*counts)
    totals = (flagged + labels.tp + labels.fp, flagged + passed + sum(counts))
    methods = [times_precision, prediction_powered]
    for method in methods + [rogan_gladen] * bool(beats_chance(labels.rates, 0.95)):
        found = method(*totals, evidence(method, labels), 0.95)
        if found.value is not None:
            assert 0 <= found.low <= found.value <= found.high <= 1
            assert found.low < found.high
