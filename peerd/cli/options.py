"""Options that many commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from peerd.store.home import Home

_HOME = "peerd.home"


def _remember_home(context: click.Context, _: click.Parameter, value: str | None) -> None:
    # `meta` is shared by nested commands, so --home may stand before or after a command's name.
    if value is not None:
        context.meta[_HOME] = value


home_option = click.option(
    "--home",
    type=click.Path(file_okay=False, readable=False),
    metavar="DIR",
    expose_value=False,
    callback=_remember_home,
    help="The node's folder. Default: $PEERD_HOME, else your own node, else the system's.",
)


def pass_home(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add --home to a command, and pass it `home: Home`."""

    @functools.wraps(function)
    def with_home(*args: Any, **kwargs: Any) -> Any:
        named = click.get_current_context().meta.get(_HOME)
        return function(*args, home=Home.locate(named), **kwargs)

    return home_option(with_home)
