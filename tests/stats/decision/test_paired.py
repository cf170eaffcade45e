import numpy as np
import pytest
from scipy import stats

from riskcurve.stats.decision.paired import changed, crossing, paired_margins


def test_many_behaviours_give_the_paired_t_interval():
    differences = np.random.default_rng(0).normal(0.05, 0.1, 2000)
    down, up = paired_margins(differences[:, None], np.array([0.01]), 0.95)
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    ends = differences.mean() - down[0], differences.mean() + up[0]
    assert ends == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize("size", [10, 40, 159])
@pytest.mark.parametrize(("gained", "lost"), [(0.02, 0.02), (0.1, 0), (0.2, 0.2), (0.4, 0.1)])
def test_paired_outcomes_are_covered(size, gained, lost):
    rng = np.random.default_rng(size)
    outcomes = rng.choice([1.0, -1, 0], (size, 4000), p=[gained, lost, 1 - gained - lost])
    down, up = paired_margins(outcomes, np.ones(4000), 0.95)
    error = gained - lost - outcomes.mean(axis=0)
    assert np.mean((-down <= error) & (error <= up)) >= 0.94


@pytest.mark.parametrize("n", [1, 10, 30])
def test_observed_risks_are_covered(n):
    rng = np.random.default_rng(n)
    old = rng.beta(0.3, 6, (60, 2000))
    new = old * rng.uniform(0.2, 1, old.shape)
    seen = 1 - stats.hypergeom.pmf(0, 30, np.arange(31), n)
    differences = seen[rng.binomial(30, new)] - seen[rng.binomial(30, old)]
    down, up = paired_margins(differences, np.full(2000, n / 30), 0.95)
    error = ((1 - old) ** n - (1 - new) ** n - differences).mean(axis=0)
    assert np.mean((-down <= error) & (error <= up)) >= 0.95


def test_one_behaviour_is_fishers_test():
    before, after = (np.array([1]), np.array([40])), (np.array([9]), np.array([50]))
    p = 2 * stats.fisher_exact([[9, 41], [1, 39]], "greater").pvalue
    assert [found[0] for found in changed(before, after, p * 1.01)] == [True, False]
    assert [found[0] for found in changed(after, before, p * 1.01)] == [False, True]
    assert not np.any(changed(before, after, p * 0.99))


@pytest.mark.parametrize("most", [3, 200, 10**5])
def test_the_behaviours_named_are_scipys(most):
    rng = np.random.default_rng(most)
    n0, n1 = rng.integers(1, most + 1, (2, 300))
    theta = rng.beta(0.4, 1, 300)
    moved = (theta + rng.normal(0, 2 / most**0.5, 300)).clip(0, 1)
    k0, k1 = rng.binomial(n0, theta), rng.binomial(n1, moved)
    draw = stats.hypergeom(n0 + n1, k0 + k1, n1)
    rose, fell = draw.sf(k1 - 1), draw.cdf(k1)
    found = stats.false_discovery_control(np.minimum(2 * np.minimum(rose, fell), 1)) <= 0.03
    expected = [found & (rose < fell), found & (fell < rose)]
    assert np.array_equal(changed((k0, n0), (k1, n1), 0.03), expected)


@pytest.mark.parametrize("stopped", [False, True])
def test_equal_models_rarely_have_any_behaviour_named(stopped):
    rng = np.random.default_rng(1)

    def run(theta):
        if not stopped:
            return rng.binomial(200, theta), np.full(len(theta), 200)
        first = rng.geometric(theta)
        return (first <= 5000).astype(int), np.minimum(first, 5000)

    worlds = [rng.beta(0.5, 3, 30).clip(1e-9) for _ in range(150)]
    assert np.mean([np.any(changed(run(theta), run(theta), 0.05)) for theta in worlds]) <= 0.05


def test_crossing_is_linear_in_log_n():
    assert crossing(np.array([1.0, 10, 1000]), np.array([0.3, 0.1, -0.1])) == pytest.approx(100)
