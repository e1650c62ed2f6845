import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.skips import NO_SHARED_DATA

CHECKOUT = Path(__file__).parents[2]
IN_A_TEST = "def test(): pytest.skip('needs a tool')"


@pytest.mark.parametrize(
    ("source", "ci", "passes"),
    [
        (IN_A_TEST, "", True),
        (IN_A_TEST, "true", False),
        ("@pytest.mark.skipif(True, reason='needs root')\ndef test(): pass", "true", False),
        ("pytest.importorskip('an_absent_module')", "true", False),
        (f"def test(): pytest.skip({NO_SHARED_DATA!r})", "true", True),
    ],
)
def test_ci_fails_on_an_unexpected_skip(tmp_path, source, ci, passes):
    (tmp_path / "test_it.py").write_text(f"import pytest\n{source}\n")
    settings = {"CI": ci, "PYTHONPATH": str(CHECKOUT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.conftest"],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert (done.returncode == 0) == passes, done.stdout
    assert ("CI allows no skip" in done.stdout) != passes
