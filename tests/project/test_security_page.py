"""Every promise in docs/security.md names a test, and every test that it names exists."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_promise_names_a_test_that_exists():
    page = (ROOT / "docs/security.md").read_text()
    source = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert not set(re.findall(r"`(test_\w+)`", page)) - set(re.findall(r"def (test_\w+)", source))
    section = page.split("## Promises")[1].split("\n## ")[0]
    promises = [line for line in section.splitlines() if line.startswith("|")][2:]
    assert promises and all("`test_" in promise for promise in promises)
