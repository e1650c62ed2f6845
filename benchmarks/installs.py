"""Install the committed tree from a wheel and from a git URL, and use each outside the checkout.

Each install gets a new environment, which borrows this one's libraries so that nothing is
downloaded. `peerd demo` and `peerd service install` then run from an empty folder.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tests.support.installing import OFFLINE_PIP, lend_dependencies
from tests.support.machines import CHECKOUT


def run(*words: str | Path, folder: Path, **variables: str) -> str:
    return subprocess.check_output(words, cwd=folder, env={**os.environ, **variables}, text=True)


def try_install(source: str | Path, folder: Path) -> dict[str, Any]:
    folder.mkdir()
    venv = folder / "venv"
    python, peerd = venv / "bin/python", venv / "bin/peerd"
    run(sys.executable, "-m", "venv", "--without-pip", venv, folder=folder)
    lend_dependencies(venv)
    run(python, "-m", "pip", "install", "--quiet", source, folder=folder, **OFFLINE_PIP)
    imported = run(python, "-c", "import peerd; print(peerd.__file__)", folder=folder)
    if not Path(imported).is_relative_to(venv):
        sys.exit(f"peerd came from {imported}, not from the new environment")
    files = run(peerd, "service", "install", "--gpu", "--root", "stage", folder=folder).split()
    units = [name for name in files if name.endswith(".service")]
    run("systemd-analyze", "verify", *units, folder=folder)
    started = time.perf_counter()
    demo = run(peerd, "demo", folder=folder)
    return {
        "service_files": len(files),
        "demo_seconds": round(time.perf_counter() - started, 1),
        "demo_accuracy": re.findall(r"shared model +([\d.]+%)", demo)[-1],
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("git", "clone", "--quiet", CHECKOUT, "clone", folder=folder)
        run(sys.executable, "-m", "pip", "wheel", "-q", "./clone", folder=folder, **OFFLINE_PIP)
        sources = {"wheel": next(folder.glob("*.whl")), "git": f"git+{CHECKOUT.as_uri()}"}
        report = {kind: try_install(source, folder / kind) for kind, source in sources.items()}
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
