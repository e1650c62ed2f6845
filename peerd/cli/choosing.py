"""The options by which a command is told which trained model to use."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from peerd.cli.terminal import say
from peerd.config.home import Home
from peerd.errors import PeerdError, printable

if TYPE_CHECKING:
    from peerd.inference.loading import TrainedModel


def model_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add --model and --allow, and pass `model` and `allow`."""
    model = click.option(
        "--model",
        metavar="NAME|DIR",
        help="A saved version, `working`, or an export. Default: as `peerd model list` marks.",
    )
    allow = click.option(
        "--allow",
        multiple=True,
        metavar="FACTORY",
        help="Let an export import this package.module:factory.",
    )
    return model(allow(function))


def choose_model(home: Home, model: str | None, allow: Sequence[str] = ()) -> "TrainedModel":
    """A saved version wins over a folder of the same name, which `./NAME` still reaches."""
    from peerd.store import statements, versions

    is_export = model not in (None, versions.WORKING) and not versions.is_saved(home, model or "")
    if model is not None and is_export and not Path(model).is_dir():
        raise PeerdError(
            f"'{printable(model)}' is neither a saved version nor a folder; give a name from"
            " `peerd model list`, or a folder that `peerd export` wrote."
        )
    if allow and not is_export:
        raise click.UsageError("--allow is for an export; a node has policy.allowed_models.")
    from peerd.inference.loading import load_export, load_trained
    from peerd.training.team import choose_devices

    if model is not None and is_export:
        trained, device = load_export(model, allowed_models=allow or None), choose_devices("auto")
    else:
        trained = load_trained(home, model)
        device = choose_devices(statements.load_config(home).worker.device)
    trained.model.to(device[0])
    if model is None and trained.version.name != versions.WORKING:
        say(
            f"Using the saved version {trained.version.name}; `peerd model load working` ends that."
        )
    return trained
