"""The `peerd` command: it loads only the subcommand that was asked for, and prints all errors."""

import atexit
import errno
import gc
import importlib
import io
import sys
from typing import Any

import click

from peerd import __version__
from peerd.cli.options import home_option
from peerd.errors import PeerdError, printable

MAX_ERROR_CHARACTERS = 2000

SECTIONS = {
    "Try it": ("demo", "simulate", "bench"),
    "Set up a swarm": ("task", "data", "tokenizer", "create", "invite", "join", "revoke"),
    "Run a node": ("run", "service", "pause", "resume", "reload"),
    "Watch it": ("status", "dashboard", "members", "doctor", "audit"),
    "Use the model": ("report", "evaluate", "predict", "generate", "export", "model"),
    "Your shell": ("completion",),
}
COMMANDS = [name for names in SECTIONS.values() for name in names]
# These are functions of their own name. Any other is `command` in a module of its own name.
SHARED_MODULES = {
    **dict.fromkeys(("demo", "bench"), "local"),
    **dict.fromkeys(("data", "tokenizer"), "prepare"),
    **dict.fromkeys(("create", "invite", "join", "revoke"), "seats"),
    **dict.fromkeys(("run", "pause", "resume", "reload"), "node"),
    **dict.fromkeys(("status", "members", "dashboard"), "watch"),
    **dict.fromkeys(("evaluate", "predict", "generate", "export"), "trained"),
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        shared = SHARED_MODULES.get(cmd_name)
        module = importlib.import_module(f"peerd.cli.commands.{shared or cmd_name}")
        command: click.Command = getattr(module, cmd_name if shared else "command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in COMMANDS and not ctx.resilient_parsing:
            import difflib

            for nearest in difflib.get_close_matches(name, COMMANDS, n=1):
                ctx.fail(f"No such command {name!r}; did you mean {nearest!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, names in SECTIONS.items():
            rows = [
                (name.ljust(width), command.get_short_help_str(120))
                for name in names
                if (command := self.get_command(ctx, name))
            ]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PeerdError as error:
            lines = "\n".join(getattr(error, "__notes__", [])).splitlines()
            message, exit_code = str(error), error.exit_code
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly when the reader has left
            lines, message, exit_code = [], describe_os_error(error), 1
        for line in (f"peerd: {message}", *lines):
            click.echo(printable(line, MAX_ERROR_CHARACTERS), err=True)
        ctx.exit(exit_code)


def describe_os_error(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    remedy = {
        errno.EACCES: "; run this as the user who owns it, or with sudo",
        errno.ENOSPC: "; free some disk space and try again",
    }.get(error.errno or 0, "")
    return f"{place}{error.strerror or error}{remedy}."


@click.group(
    "peerd",
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="peerd %(version)s")
@home_option
def cli() -> None:
    """Train one model across sites that keep their data.

    \b
    Example:
      peerd demo
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a character
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # collecting garbage at exit takes a tenth of `peerd status`
    cli(prog_name="peerd")
