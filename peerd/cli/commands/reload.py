"""`peerd reload`."""

import click

from peerd.api.client import Client
from peerd.cli.options import pass_home
from peerd.cli.terminal import say
from peerd.config.home import Home


@click.command("reload")
@pass_home
def command(home: Home) -> None:
    """Have the daemon read config.toml again, and the data if that has changed.

    If the file is wrong, the daemon keeps the settings that it had.

    \b
    Example:
      peerd reload
    """
    Client(home).post("/v1/reload")
    say("Reloaded.")
