"""`peerd run`: the daemon."""

import click

from peerd.cli.options import pass_home
from peerd.config.home import Home


@click.command("run")
@pass_home
def command(home: Home) -> None:
    """Run this node's daemon in the foreground.

    It finds the other sites, trains, and joins rounds until it gets SIGTERM or Ctrl-C.

    \b
    Example:
      peerd run --home ./site-a
    """
    from peerd.daemon.main import run

    run(home)
