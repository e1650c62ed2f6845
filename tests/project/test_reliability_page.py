"""Every fault in docs/reliability.md names a test that exists."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_cited_test_exists():
    cited = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/reliability.md").read_text()))
    source = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert cited and cited <= set(re.findall(r"def (test_\w+)", source))
