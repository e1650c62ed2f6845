"""`peerd status`."""

import json
import sys
import time
from collections.abc import Iterator

import click

from peerd.api.client import Client
from peerd.cli.options import pass_home
from peerd.cli.status_view import TREND_ROUNDS, render_status
from peerd.config.home import Home
from peerd.errors import PeerdError, printable

WATCH_SECONDS = 1.0
EXIT_NEEDS_ATTENTION = 3


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with --watch, a line a second.")
@click.option("--watch", is_flag=True, help="Keep it up to date, with the trend of the loss.")
@click.option(
    "--check",
    is_flag=True,
    help=f"Exit with {EXIT_NEEDS_ATTENTION} if the node is paused or in error,"
    " or has a warning of another severity than info.",
)
@pass_home
def command(home: Home, as_json: bool, watch: bool, check: bool) -> None:
    """Show progress, every member, and what holds the node up.

    With no daemon it prints nothing on standard output and exits with 1.

    \b
    Example:
      peerd status --watch
    """
    if watch and check:
        raise click.UsageError("Give either --watch or --check.")
    client = Client(home)
    status = client.get("/v1/status")
    if watch:
        try:
            watch_json(client) if as_json else watch_screen(client)
        except KeyboardInterrupt:
            return
    click.echo(json.dumps(status, indent=2) if as_json else render_status(status))
    # A daemon of an earlier release gives no severity, and each of its warnings counts.
    serious = any(warning.get("severity") != "info" for warning in status["warnings"])
    if check and (serious or status["state"] in ("error", "paused")):
        sys.exit(EXIT_NEEDS_ATTENTION)


def watch_json(client: Client) -> None:
    while True:
        click.echo(json.dumps(client.get("/v1/status")))
        time.sleep(WATCH_SECONDS)


def watch_screen(client: Client) -> None:
    from rich.live import Live
    from rich.text import Text

    if not sys.stdout.isatty():
        for screen in screens(client):
            click.echo(screen + "\n")
    with Live(auto_refresh=False) as live:
        for screen in screens(client):
            live.update(Text.from_ansi(screen), refresh=True)


def screens(client: Client) -> Iterator[str]:
    """Each screen that differs from the one before. It outlasts a restart of the daemon."""
    shown, seen, rounds = "", None, []
    while True:
        try:
            status = client.get("/v1/status")
            newest = (status["task_version"], status["round"], status["metrics"])
            if newest != seen:
                rounds, seen = client.get(f"/v1/rounds?last={TREND_ROUNDS}"), newest
            screen = render_status(status, rounds)
        except PeerdError as error:
            screen = click.style(printable(str(error)), fg="red")
        if screen != shown:
            yield (shown := screen)
        time.sleep(WATCH_SECONDS)
