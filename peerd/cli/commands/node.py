"""`peerd run`, and the commands that steer a running daemon."""

import click

from peerd.api.client import Client
from peerd.cli.options import pass_home
from peerd.cli.terminal import say
from peerd.config.home import Home


@click.command("run")
@pass_home
def run(home: Home) -> None:
    """Run this node's daemon in the foreground.

    It finds the other sites, trains, and joins rounds until it gets SIGTERM or Ctrl-C.

    \b
    Example:
      peerd run --home ./site-a
    """
    from peerd.runtime.memory import lasting_imports

    with lasting_imports():
        from peerd.daemon import main

    main.run(home)


@click.command("pause")
@pass_home
def pause(home: Home) -> None:
    """Stop training here, without holding the other sites up.

    The node stays paused across restarts.

    \b
    Example:
      peerd pause
    """
    Client(home).post("/v1/pause")
    say("Paused; `peerd resume` rejoins the rounds.")


@click.command("resume")
@pass_home
def resume(home: Home) -> None:
    """Rejoin the rounds after a pause.

    \b
    Example:
      peerd resume
    """
    Client(home).post("/v1/resume")
    say("Resumed.")


@click.command("reload")
@pass_home
def reload(home: Home) -> None:
    """Have the daemon read config.toml again, and the data if that has changed.

    If the file is wrong, the daemon keeps the settings that it had.

    \b
    Example:
      peerd reload
    """
    Client(home).post("/v1/reload")
    say("Reloaded.")
