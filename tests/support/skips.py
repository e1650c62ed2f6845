"""CI installs all that the tests need, so a test that is skipped there has gone missing."""

import pytest

NO_SHARED_DATA = "needs the public data sets in ../shared"  # which no clone holds


class NoSkips:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        return failed_if_skipped((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self):
        return failed_if_skipped((yield))


def failed_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason != NO_SHARED_DATA:
            report.outcome, report.longrepr = "failed", f"CI allows no skip: {reason}"
    return report
