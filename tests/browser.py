"""A real Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
needs_browser = pytest.mark.skipif(not CHROMIUM, reason="It needs `chromium` on the PATH, or its path in CHROMIUM.")


@contextmanager
def new_page():
    from playwright.sync_api import sync_playwright

    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=CHROMIUM, args=offline).new_context()
        context.set_default_timeout(60_000)
        yield context.new_page()
