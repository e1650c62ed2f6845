"""The command that adds one of peerd's extras to the environment that is running."""

import os
import shlex
import sys
from importlib import metadata


def install_command(extra: str) -> str:
    """It names the extra's own packages, because the "peerd" of a package index is not this one."""
    declared = (line.partition(";") for line in metadata.requires("peerd") or ())
    packages = [name.strip() for name, _, marker in declared if f'extra == "{extra}"' in marker]
    keep_torch = f"torch=={metadata.version('torch')}"  # or pip may put another build in its place
    as_owner = [] if os.access(sys.prefix, os.W_OK) else ["sudo"]
    return shlex.join([*as_owner, sys.executable, "-m", "pip", "install", *packages, keep_torch])
