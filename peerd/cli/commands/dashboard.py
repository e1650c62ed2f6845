"""`peerd dashboard`."""

import contextlib
import signal

import click

from peerd.api.client import Client
from peerd.cli.options import pass_home
from peerd.cli.terminal import say
from peerd.config.home import Home


@click.command("dashboard")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: any free port.")
@pass_home
def command(home: Home, port: int) -> None:
    """Serve a live page about this node on 127.0.0.1, and print its URL.

    The URL holds a token that changes with every start. To see the page from another machine,
    forward the port: ssh -L 8751:127.0.0.1:8751 NODE.

    \b
    Example:
      peerd dashboard --port 8751
    """
    from peerd.cli.dashboard import serve_in_background

    Client(home).get("/v1/status")  # with no daemon, say so here rather than in the browser
    with serve_in_background(home, port) as url, contextlib.suppress(KeyboardInterrupt):
        click.echo(url)
        say("Open that URL in a browser; Ctrl-C stops the dashboard.")
        while True:
            signal.pause()
