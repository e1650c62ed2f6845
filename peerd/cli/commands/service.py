"""`peerd service`, and the shipped systemd files, fitted to this installation of peerd."""

import os
import re
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

import click

import peerd
from peerd.cli.options import pass_home
from peerd.cli.setup import is_hidden_from_services
from peerd.cli.terminal import say
from peerd.config.home import SYSTEM_HOME, Home
from peerd.errors import PeerdError, printable

SYSTEMD_IS_RUNNING = Path("/run/systemd/system")
SYSTEM_UNITS = Path("/etc/systemd/system")
SYSUSERS = Path("/etc/sysusers.d/peerd.conf")
NODE_UNITS = ("peerd.service", "peerd@.service")
MODULES = {"peerd": "peerd", "peerd-signaling": "signaling"}


@click.group("service")
def command() -> None:
    """Run peerd under systemd.

    \b
    Example:
      sudo peerd service install
    """


@command.command("install")
@click.option("--user", is_flag=True, help="Install for yourself, to run your own node.")
@click.option("--gpu", is_flag=True, help="Let the system service use GPUs.")
@click.option(
    "--root",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Only write the files, below DIR, as for an image or a package.",
)
@pass_home
def install(home: Home, user: bool, gpu: bool, root: Path | None) -> None:
    """Put the systemd units in place, and print their paths. Nothing is started.

    \b
    Example:
      sudo peerd service install --gpu
    """
    if user and gpu:
        raise click.UsageError("A user's service sees GPUs already; drop --gpu.")
    if not (user or root or os.geteuid() == 0):
        raise PeerdError("Installing for the system needs root; use sudo, or add --user.")
    if user:
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config").absolute()
        files = user_files(settings, (Home.personal() if home.is_system else home).path)
    else:
        files = system_files(gpu=gpu)
    for path, text in files.items():
        target = root / path.relative_to("/") if root else path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
        target.chmod(0o644)
        click.echo(target)
    if root:
        return
    if user:
        reload_manager("--user")
        say("Once this node has joined, start it with `systemctl --user enable --now peerd`.")
        say("`loginctl enable-linger` keeps it running after you log out.")
    else:
        run("systemd-sysusers", str(SYSUSERS))
        # From now on, commands find this home by themselves.
        SYSTEM_HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.chown(SYSTEM_HOME, "peerd", "peerd")
        reload_manager()
        say(
            "Run `sudo peerd join` or `sudo peerd create`, "
            "then `sudo systemctl enable --now peerd`."
        )


def reload_manager(*options: str) -> None:
    if SYSTEMD_IS_RUNNING.is_dir():
        run("systemctl", *options, "daemon-reload")
    else:
        say("systemd is not running here; it will find the units when it starts.")


def run(*words: str) -> None:
    try:
        result = subprocess.run(words, capture_output=True, text=True)
    except FileNotFoundError:
        raise PeerdError(f"{words[0]} is missing; install systemd, or use `peerd run`.") from None
    if result.returncode:
        raise PeerdError(
            f"The files are in place, but `{' '.join(words)}` failed ({result.stderr.strip()}); "
            "mend that, and run it again."
        )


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
