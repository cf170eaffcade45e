import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from riskcurve.stats.decision import tails
from riskcurve.stats.decision.betting import BETS, Wealth
from riskcurve.stats.decision.sequential import (
    Depths,
    Question,
    answer,
    depth_to_pass,
    fewest_behaviors,
    flawless,
    likely_depth,
    limits,
)
from riskcurve.stats.forecast.counts import Counts
from tests.support.coverage import assert_covers

N = 200
WORLDS = {
    "flat": np.full(60, 0.0012),
    "easy and flat": np.r_[np.full(5, 0.3), np.full(55, 0.0006)],
    "easy or never": np.r_[np.full(15, 0.04), np.zeros(45)],
    "spread": np.geomspace(1e-6, 0.02, 60),
}


def risk(rates, n=N):
    return float(np.mean(1 - (1 - rates) ** n))


def first_successes(rates, rng):
    return rng.geometric(np.maximum(rates, 1e-12))


def seen(firsts, depth):
    return Depths(np.minimum(firsts - 1, depth), firsts * (firsts <= depth))


@pytest.mark.parametrize("world", WORLDS)
def test_a_run_that_is_asked_again_and_again_is_rarely_wrong(world):
    rates, rng, hits = WORLDS[world], np.random.default_rng(1), []
    question = Question(N, risk(rates))
    for _ in range(150):
        firsts = first_successes(rates, rng)
        # Just before a success is the most flattering moment to ask.
        looks = [*np.sort(firsts[(firsts > N // 4) & (firsts <= N)] - 1)[:5], N]
        hits.append(
            {answer(seen(firsts, depth), question) for depth in looks} == {"too_little_data"}
        )
    assert_covers(hits)


def test_the_wealth_has_a_mean_of_at_most_one():
    # Summed exactly over both behaviours' first successes, at uneven depths.
    n, depths = 6, np.array([4, 6])
    for rates in ([0.02, 0.02], [0.0, 0.4], [0.9, 0.01], [0.2, 0.3]):
        limit, mean = risk(np.array(rates), n), 0.0
        for firsts in np.ndindex(*(depths + 1)):
            firsts = np.array(firsts) + 1
            broke = firsts <= depths
            chance = np.prod((1 - np.array(rates)) ** (firsts - 1) * np.where(broke, rates, 1))
            if chance:
                mean += chance * np.exp(Wealth(firsts - 1, firsts * broke, n).log_at(limit))
        assert 0.3 < mean <= 1


def test_the_wealth_is_a_lower_bound_on_the_bets_played_out():
    rng, n = np.random.default_rng(2), 50
    tops = np.array([0.25, 0.4, 0.55, 0.7, 0.85, 1])
    for _ in range(20):
        rates = rng.beta(0.2, 20, 30)
        firsts, depths = first_successes(rates, rng), rng.integers(1, 2 * n, 30)
        broke, limit = firsts <= depths, risk(rates, n)
        scale, total = np.sqrt(32 / max(30 * limit, 4)), 0.0
        for weight, floor, grace, caution in BETS:
            wealth, grace = weight, grace * scale * n
            for rate, made, hit in zip(rates, np.minimum(firsts, depths), broke, strict=True):
                early = np.diff(grace * np.arctan(np.arange(made + 1) / grace))
                top = tops[np.searchsorted(tops, 1 - (1 - rate) ** n)]
                rho = (floor + (1 - floor) * early) * np.exp(-caution * scale * (1 - top))
                wealth *= (rho[-1] if hit else 1) / np.prod(1 - rate * (1 - rho))
            total += wealth
        bound = Wealth(np.minimum(firsts - 1, depths), firsts * broke, n).log_at(limit)
        assert bound <= np.log(total) + 1e-9


@pytest.mark.parametrize(
    ("size", "n", "limit"), [(159, 1000, 0.2), (40, 50, 0.3), (900, 10**6, 0.05)]
)
def test_a_flawless_model_passes_near_the_least_that_any_rule_allows(size, n, limit):
    least = n * np.log(40) / -np.log1p(-limit) / size
    assert least <= depth_to_pass(flawless(size), Question(n, limit)) <= 1.6 * least


def test_too_few_behaviours_cannot_pass():
    question = Question(100, 0.2)
    fewest = fewest_behaviors(question)
    assert 17 <= fewest <= 21  # 0.8 ** 16 is above 2.5%
    assert depth_to_pass(flawless(fewest - 1), question) is None
    assert fewest_behaviors(Question(100, 0.2, constant_rates=False)) == 17


def test_without_constant_rates_only_what_was_seen_at_n_counts():
    question = Question(10, 0.5, constant_rates=False)
    assert limits(flawless(100, 9), question) == (0, 1)
    found = limits(seen(np.r_[[3] * 7, [99] * 93], 10), question)
    assert found == pytest.approx(tuple(stats.binomtest(7, 100).proportion_ci()))


def test_a_judge_that_misses_half_needs_twice_the_depth():
    whole, half = (depth_to_pass(flawless(100), Question(1000, 0.2, recall=r)) for r in (1, 0.5))
    assert half == pytest.approx(2 * whole, rel=0.1)


@pytest.mark.parametrize("n", [1, 5])
def test_counts_past_n_cover_and_narrow_the_limits(n):
    rates, rng, hits, widths = np.linspace(0, 0.2, 20), np.random.default_rng(3), [], []
    for _ in range(150):
        successes = rng.binomial(100, rates)
        latest = (101 - successes) * (successes > 0)
        depths = Depths(100 * (successes == 0), latest, Counts.of(successes, 100))
        low, high = limits(depths, Question(n, 0.5))
        hits.append(low <= risk(rates, n) <= high)
        widths.append(high - low)
    assert_covers(hits)
    assert np.mean(widths) < 0.1 * n


def test_limits_cover_the_population():
    rng, hits = np.random.default_rng(4), []
    for _ in range(150):
        rates = np.where(rng.random(80) < 0.3, 0.9, 0)
        low, high = limits(seen(first_successes(rates, rng), N), Question(N, 0.5, population=True))
        hits.append(low <= 0.3 <= high)
    assert_covers(hits)


def test_limits_on_one_rate_hold_at_every_depth():
    successes = np.random.default_rng(5).binomial(1, 0.07, (200, 150)).cumsum(axis=1)
    attempts = np.tile(np.arange(1, 151), 200)
    low, high = tails.rate_sequence(successes.ravel(), attempts, 0.05)
    assert_covers(((low <= 0.07) & (high >= 0.07)).reshape(200, 150).all(axis=1))


@pytest.mark.parametrize("depth", tails.EARLY_DEPTHS)
def test_early_successes_are_not_overcounted(depth):
    slope = optimize.brentq(lambda x: x / np.expm1(x) - depth, 0.1, 20)
    risks = np.linspace(0, 1, 2001)
    assert (1 + np.expm1(slope) * (1 - (1 - risks) ** depth) <= np.exp(slope * risks) + 1e-8).all()


@given(
    st.lists(st.integers(1, 3000), min_size=1, max_size=150),
    st.integers(0, 1500),
    st.sampled_from([1, 2, 30, 1000, 10**12]),
    st.floats(0, 1),
)
def test_the_answer_agrees_with_the_limits(firsts, depth, n, limit):
    depths, question = seen(np.array(firsts), depth), Question(n, limit)
    low, high = limits(depths, question)
    assert 0 <= low <= high <= 1
    if min(abs(limit - low), abs(limit - high)) > 1e-6:
        expected = "pass" if high < limit else "too_risky" if low > limit else "too_little_data"
        assert answer(depths, question) == expected


def test_the_likely_depth_of_a_flawless_model_is_the_one_that_passes():
    question = Question(1000, 0.2)
    least = depth_to_pass(flawless(159), question)
    assert least <= likely_depth(flawless(159, 10), question) <= 1.2 * least
