"""`peerd completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

SHELLS: dict[str, type[ShellComplete]] = {
    "bash": BashComplete,
    "fish": FishComplete,
    "zsh": ZshComplete,
}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that completes peerd's commands and options.

    \b
    Example:
      eval "$(peerd completion bash)"
    """
    click.echo(SHELLS[shell](context.find_root().command, {}, "peerd", "_PEERD_COMPLETE").source())
