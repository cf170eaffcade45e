"""The check that every test of an interval's coverage relies on."""

import numpy as np
import pytest

from tests.support.coverage import RUNS, assert_covers


def fails(hits):
    try:
        assert_covers(hits)
    except AssertionError:
        return True
    return False


@pytest.mark.parametrize(("coverage", "least", "most"), [(0.85, 0.87, 1), (0.95, 0, 0.02)])
def test_it_tells_a_coverage_of_85_from_95_percent(coverage, least, most):
    studies = np.random.default_rng(0).random((400, RUNS)) < coverage
    assert least <= np.mean([fails(hits) for hits in studies]) <= most


def test_it_refuses_too_few_runs():
    assert fails([True] * 40)
