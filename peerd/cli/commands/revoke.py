"""`peerd revoke`."""

import click

from peerd.cli.options import pass_home
from peerd.cli.setup import announce
from peerd.cli.terminal import say
from peerd.config.home import Home
from peerd.errors import printable


@click.command("revoke")
@click.argument("name")
@pass_home
def command(home: Home, name: str) -> None:
    """Take a site's seat or unused invitation away for good (owner only).

    NAME may also be a seat's id, as `peerd members --json` shows it.

    \b
    Example:
      peerd revoke site-b
    """
    from peerd.store import admin

    seat = admin.revoke(home, name)
    say(f"Revoked '{printable(seat.name)}'. It keeps the models that it already has.")
    announce(home)
