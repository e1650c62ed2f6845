"""`peerd invite`."""

import re

import click

from peerd.cli.options import pass_home
from peerd.cli.terminal import duration, say
from peerd.config.home import Home

UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_duration(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"([1-9][0-9]{0,4})([smhdw])", text)
    if match is None:
        raise click.BadParameter("give a number up to 99999 and a unit, such as 90m, 12h or 7d.")
    return int(match[1]) * UNIT_SECONDS[match[2]]


@click.command("invite")
@click.argument("name")
@click.option(
    "--expires",
    metavar="DURATION",
    callback=parse_duration,
    help="How long it can be used to join: 90m, 12h, 7d or 4w. Default: 14d.",
)
@pass_home
def command(home: Home, name: str, expires: int | None) -> None:
    """Print an invitation for one site (owner only).

    Whoever holds the line can take the seat, so send it as you would a password.

    \b
    Example:
      peerd invite site-b > site-b.invite
    """
    from peerd.store import admin

    seconds = expires or admin.INVITATION_SECONDS
    click.echo(admin.invite(home, name, seconds))
    say(f"Send this line to '{name}' privately. It can be used to join for {duration(seconds)}.")
