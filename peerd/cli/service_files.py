"""The shipped systemd files, fitted to this installation of peerd."""

import re
import sys
from importlib import resources
from pathlib import Path

import peerd
from peerd.cli.setup import is_hidden_from_services
from peerd.errors import PeerdError, printable

SYSTEM_UNITS = Path("/etc/systemd/system")
SYSUSERS = Path("/etc/sysusers.d/peerd.conf")
NODE_UNITS = ("peerd.service", "peerd@.service")
MODULES = {"peerd": "peerd", "peerd-signaling": "signaling"}


def system_files(*, gpu: bool) -> dict[Path, str]:
    binds = "".join(f"BindReadOnlyPaths={quoted(path)}\n" for path in hidden_code())
    if binds:
        binds = f"# peerd is installed where the sandbox would hide it.\n{binds}\n"
    files = {
        SYSTEM_UNITS / name: unit(name).replace("[Install]", f"{binds}[Install]")
        for name in (*NODE_UNITS, "peerd-signaling.service")
    }
    files[SYSUSERS] = shipped("sysusers.conf")
    for name in NODE_UNITS if gpu else ():
        files[SYSTEM_UNITS / f"{name}.d" / "gpu.conf"] = shipped("gpu.conf")
    return files


def user_files(config_folder: Path, home: Path) -> dict[Path, str]:
    setting = f"Environment={quoted(f'PEERD_HOME={home}')}"
    text = re.sub("(?m)^Environment=PEERD_HOME=.*", lambda _: setting, unit("user/peerd.service"))
    return {config_folder / "systemd/user/peerd.service": text}


def shipped(name: str) -> str:
    return (resources.files("peerd.cli") / "units" / name).read_text()


def unit(name: str) -> str:
    """The unit, running this very interpreter rather than whichever peerd is on the path."""
    # -P keeps the working directory, where a service can write, off the import path.
    return re.sub(
        r"/usr/bin/env (\S+)",
        lambda match: f"{quoted(sys.executable)} -P -m {MODULES[match[1]]}",
        shipped(name),
    )


def hidden_code() -> list[Path]:
    """The folders of this installation that lie in a home or a temporary folder."""
    folders = {Path(sys.prefix), Path(sys.base_prefix), Path(peerd.__file__).parents[1]}
    folders |= {folder.resolve() for folder in folders}
    hidden = sorted(filter(is_hidden_from_services, folders))
    return [folder for folder in hidden if not set(folder.parents) & set(hidden)]


def quoted(word: Path | str) -> str:
    text = str(word)
    if not text.isprintable() or re.search(r"""["'\\]""", text):
        raise PeerdError(f"systemd cannot use {printable(text)}; choose a plainer path.")
    text = text.replace("%", "%%")
    return f'"{text}"' if " " in text else text
