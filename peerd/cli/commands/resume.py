"""`peerd resume`."""

import click

from peerd.api.client import Client
from peerd.cli.options import pass_home
from peerd.cli.terminal import say
from peerd.config.home import Home


@click.command("resume")
@pass_home
def command(home: Home) -> None:
    """Rejoin the rounds after a pause.

    \b
    Example:
      peerd resume
    """
    Client(home).post("/v1/resume")
    say("Resumed.")
