"""Headless Chromium that can reach loopback and nothing else."""

import contextlib
import shutil

import pytest

BROWSERS = ("chromium-headless-shell", "chromium", "google-chrome")  # the lightest first
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@contextlib.contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("needs Chromium")
    playwright.expect.set_options(timeout=90_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=OFFLINE)


def expect(locator):
    """Playwright's own, imported late so that a test without it can skip."""
    return pytest.importorskip("playwright.sync_api").expect(locator)


def serious_findings(page):
    """What axe-core finds of a serious or critical impact, as (rule, element)."""
    checker = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    return [
        (violation["id"], node["html"], node["failureSummary"])
        for violation in checker.run(page).response["violations"]
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]
