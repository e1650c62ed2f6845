"""`peerd join`."""

import os
import re
from pathlib import Path

import click

from peerd.cli import setup
from peerd.cli.options import pass_home
from peerd.cli.terminal import say
from peerd.config.home import Home
from peerd.errors import printable

# A name as long as this is no file's, and must not be echoed: it may hold a seat's secret.
LONGEST_FILE_NAME = 200


@click.command("join")
@click.argument("invitation", type=click.Path(allow_dash=True, readable=False))
@setup.data_option
@pass_home
def command(home: Home, invitation: str, data: Path | None) -> None:
    """Join a swarm with an invitation, making this node's key.

    INVITATION is a file, the line itself, or - for standard input.

    \b
    Example:
      peerd join site-b.invite --data ./theirs
    """
    from peerd.store import admin, statements

    if is_the_line(invitation):
        text, source = invitation, "The line you gave"
    else:
        text, source = setup.read_settings(invitation)
    credential = admin.join(home, text, source, data=data).credential
    task = statements.task_of(statements.load_signed_task(home))
    say(f"Joined '{printable(task.name)}' in {home.path}.")
    say(f"This site is '{printable(credential.name)}', with key {credential.fingerprint}.")
    setup.warn_if_not_private(task)
    setup.say_how_to_start(home, data)


def is_the_line(argument: str) -> bool:
    if os.path.exists(argument):
        return False
    return bool(re.match(r"\W*peerd\d+-[^./]*$", argument)) or len(argument) > LONGEST_FILE_NAME
