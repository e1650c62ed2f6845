"""`peerd pause`."""

import click

from peerd.api.client import Client
from peerd.cli.options import pass_home
from peerd.cli.terminal import say
from peerd.config.home import Home


@click.command("pause")
@pass_home
def command(home: Home) -> None:
    """Stop training here, without holding the other sites up.

    The node stays paused across restarts.

    \b
    Example:
      peerd pause
    """
    Client(home).post("/v1/pause")
    say("Paused; `peerd resume` rejoins the rounds.")
