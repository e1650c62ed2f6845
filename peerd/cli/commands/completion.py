"""`peerd completion`."""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "fish", "zsh"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that completes peerd's commands and options.

    \b
    Example:
      eval "$(peerd completion bash)"
    """
    completion = get_completion_class(shell)
    assert completion is not None
    click.echo(completion(context.find_root().command, {}, "peerd", "_PEERD_COMPLETE").source())
