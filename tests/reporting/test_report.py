"""The report, opened in headless Chromium."""

import os
import shutil

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import riskcurve

HOSTILE = ["<script>alert(1)</script>", "_$\\frac{a$ & </svg><img src=x>", "[red]\x1b[2J模型"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pl.concat(
        pl.DataFrame(
            {
                "cell": name,
                "behavior": [f"{name}{i}" if i else "<b>x</b>" for i in range(30)],
                "category": HOSTILE[:2] * 15,
                "successes": [40, *rng.binomial(40, rng.beta(0.5, 4, 29))],
                "attempts": 40,
            }
        )
        for name in HOSTILE
    )


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with pytest.warns(UserWarning, match="Glyph"):
        riskcurve.report(table, folder / "report.html", at=4000, figures=folder / "figures")
    return folder


@pytest.fixture(scope="module")
def page(folder):
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH, and CHROMIUM is not set")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(offline=True)
        page.events = []
        for kind in ("request", "dialog", "pageerror", "console"):
            page.on(kind, lambda _, kind=kind: page.events.append(kind))
        page.goto((folder / "report.html").as_uri())
        yield page
        browser.close()


def test_the_answer_comes_first_and_nothing_is_fetched(page, table):
    worst = riskcurve.forecast(table, 4000).to_frame()["asr"].max()
    lead = page.locator("main p").first
    assert f"break {worst:.1%} of the 30 behaviours" in lead.inner_text()
    assert lead.bounding_box()["y"] < 300
    assert page.events == ["request"]
    sections = page.locator("section").evaluate_all("all => all.map(s => s.id)")
    assert sections[0] == "answer"
    assert set(sections) >= {"categories", "fragile", "judge", "fit", "left-out", "method"}


def test_names_stay_text_in_the_page_and_its_figures(page):
    assert page.locator("script, img, b").count() == 0
    legend = [text.strip() for text in page.locator("#figure-risk text").all_text_contents()]
    for name in HOSTILE:
        shown = name.replace("\x1b", "\\x1b")
        assert shown in legend
        assert shown in page.locator("#answer table").inner_text()
    assert "<b>x</b>" in page.locator("#fragile").inner_text()


def test_each_cell_has_a_dashed_forecast(page):
    assert page.locator('#figure-risk path[style*="stroke-dasharray"]').count() == len(HOSTILE)


def test_without_labels_the_page_says_what_false_alarms_could_explain(page):
    text = page.locator("#judge").inner_text()
    assert "False-alarm rate that would explain it all" in text
    assert "Not measured" in text


def test_the_page_fits_a_phone(page):
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_figures_export_in_three_formats(folder):
    for suffix, start in {"png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF"}.items():
        assert (folder / "figures" / f"risk.{suffix}").read_bytes().startswith(start)


def test_names_stay_text_in_the_terminal(cli, table, tmp_path):
    table.write_csv(tmp_path / "counts.csv")
    outcome = cli("forecast", tmp_path / "counts.csv", "--at", 4000)
    assert "[red]\\x1b[2J模型" in outcome.out
    assert "\x1b" not in outcome.out + outcome.err


def test_a_report_cannot_overwrite_its_input(cli, tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text("behavior,successes,attempts\na,1,5\n")
    assert cli("report", path, "-o", path).status == 2
    assert path.read_text().startswith("behavior")


def test_the_same_input_gives_the_same_page_for_every_kind_of_cell(tmp_path):
    rows = [("dead", "error", None, "independent"), ("safe", "ok", 0, "independent")]
    rows += [("steps", "ok", 0, "adaptive"), ("steps", "ok", 1, "adaptive")]
    table = pl.DataFrame(rows, ["cell", "status", "success", "design"], orient="row")
    for name in ("one.html", "two.html"):
        riskcurve.report(table.with_columns(behavior=pl.lit("a")), tmp_path / name, at=100)
    text = (tmp_path / "one.html").read_text()
    assert text == (tmp_path / "two.html").read_text()
    assert "no attempt has a verdict" in text
    assert "not extrapolated" in text
