"""`peerd service`."""

import os
import shutil
import subprocess
from pathlib import Path

import click

from peerd.cli.options import pass_home
from peerd.cli.terminal import say
from peerd.config.home import SYSTEM_HOME, Home
from peerd.errors import PeerdError

SYSTEMD_IS_RUNNING = Path("/run/systemd/system")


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
    from peerd.cli.service_files import SYSUSERS, system_files, user_files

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
