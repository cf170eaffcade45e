"""Chromium, for the tests of the report and the viewer."""

import os
import shutil
from contextlib import closing, contextmanager

import pytest


@contextmanager
def browser_context(**options):
    """A context in a browser of its own.

    Closing the browser kills it if it stops answering. Closing only the context would wait forever.
    """
    from playwright.sync_api import sync_playwright  # the test of lowest versions goes without it

    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH, and CHROMIUM is not set")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium)) as browser,
    ):
        yield browser.new_context(**options)
