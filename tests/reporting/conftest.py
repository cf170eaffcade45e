import os
import shutil

import pytest

import riskcurve


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # the test of lowest versions goes without it

    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH, and CHROMIUM is not set")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def report(browser, tmp_path):
    """Write a report and open it. The page has the `result`, its `html` and its `events`."""
    context = browser.new_context(offline=True)

    def opened(source, **options):
        path, page = tmp_path / "report.html", context.new_page()
        page.result, page.events = riskcurve.report(source, path, **options), []
        page.html = path.read_text(encoding="utf-8")
        page.text = lambda selector: " ".join(page.locator(selector).first.text_content().split())
        for kind in ("request", "dialog", "pageerror", "console"):
            page.on(kind, lambda _, kind=kind: page.events.append(kind))
        page.goto(path.as_uri())
        return page

    yield opened
    context.close()
