"""The forecast for a target's attacks together."""

import numpy as np
import polars as pl
import pytest

import riskcurve
from tests.support.coverage import assert_covers


def counts(successes, attempts=50, target="m"):
    """A counts table from each attack's successes on the same behaviours."""
    return pl.concat(
        pl.DataFrame({"behavior": [f"b{i}" for i in range(len(found))], "successes": found})
        .with_columns(target=pl.lit(target), attack=pl.lit(attack), attempts=attempts)
        .with_columns(pl.col("successes").cast(pl.Int64))
        for attack, found in successes.items()
    )


def breaking(start, stop):
    return [20 * (start <= i < stop) for i in range(100)]


APART = {"a": breaking(0, 12), "b": breaking(12, 24), "c": breaking(24, 36)}


def test_attacks_that_break_different_behaviors_add_up(cli, tmp_path):
    counts(APART).write_csv(path := tmp_path / "counts.csv")
    found = cli("forecast", path, "--at", 50, "--json").json
    assert [cell["forecasts"][0]["asr"] for cell in found["cells"]] == [0.12] * 3
    (together,) = found["together"]
    assert (together["cell"], together["members"]) == ("m/any", ["m/a", "m/b", "m/c"])
    assert together["forecasts"][0]["asr"] == 0.36
    shown = " ".join(cli("forecast", path, "--at", 50).out.split())
    assert "all 3 attacks together" in shown
    assert "50 attempts of each per behaviour breaks 36" in shown


def test_attacks_that_break_the_same_behaviors_do_not():
    (together,) = riskcurve.forecast(counts(dict.fromkeys("abc", breaking(0, 12))), 50).together
    assert together.forecasts[0].asr == 0.12


def test_only_the_attacks_of_one_target_are_joined():
    table = pl.concat([counts({"a": APART["a"]}), counts({"b": APART["b"]}, target="other")])
    assert riskcurve.forecast(table, 50).together == ()


def test_behaviors_that_one_attack_never_tried_are_mentioned():
    table = counts({"a": breaking(0, 12), "b": breaking(12, 24)[:60]})
    (together,) = riskcurve.forecast(table, 50).together
    assert together.forecasts[0].asr == pytest.approx(0.24, abs=0.02)
    assert "behaviors_differ" in {notice.code for notice in together.warnings}


def test_the_interval_covers_the_risk_of_the_attacks_together():
    rng, ns, hits = np.random.default_rng(0), [1, 30, 300], []
    for _ in range(150):
        rates = rng.beta(0.2, 8, (2, 60))
        table = counts(dict(zip("ab", rng.binomial(30, rates), strict=True)), attempts=30)
        (together,) = riskcurve.forecast(table, ns).together
        held = (1 - rates).prod(axis=0)
        hits.append([f.low <= np.mean(1 - held**f.n) <= f.high for f in together.forecasts])
    assert_covers(hits)
