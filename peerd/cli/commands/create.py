"""`peerd create`."""

from pathlib import Path

import click

from peerd.cli import setup
from peerd.cli.options import pass_home
from peerd.cli.terminal import say
from peerd.config.home import Home
from peerd.errors import printable


@click.command("create")
@click.argument("task_file", metavar="TASK", type=click.Path(allow_dash=True, readable=False))
@click.option("--signaling", metavar="URL", help="The signaling server. A local task needs none.")
@setup.data_option
@click.option("--name", default="owner", show_default=True, help="This site's name in the swarm.")
@setup.weights_option
@pass_home
def command(
    home: Home,
    task_file: str,
    signaling: str | None,
    data: Path | None,
    name: str,
    weights: Path | None,
) -> None:
    """Found a swarm, with this node as its owner and first member.

    \b
    Example:
      peerd create task.toml --signaling ws://127.0.0.1:8750 --data ./mine
    """
    from peerd.store import admin
    from peerd.task.parse import parse_task

    text, source = setup.read_settings(task_file)
    task = parse_task(text, source)
    files = setup.attachments(task, Path(task_file).parent, data, weights)
    setup.check_model(home, task, files)
    identity = admin.create(
        home, text, source, signaling=signaling, data=data, name=name, files=files
    )
    say(f"Created '{printable(task.name)}' in {home.path}.")
    say(f"This site is '{name}', with key {identity.credential.fingerprint}.")
    setup.warn_if_not_private(task)
    if task.scheme != "local":
        say(f"Back up {home.owner_key}: only that key can invite, revoke and publish.")
        say(f"A round needs {task.min_peers} sites; invite each with `peerd invite NAME`.")
    setup.say_how_to_start(home, data)
