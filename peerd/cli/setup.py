"""What `create`, `join` and `task publish` share: trying the model, and advice."""

import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from peerd.api.client import Client, start_command
from peerd.cli.terminal import say
from peerd.config.home import Home
from peerd.errors import ConfigError, PeerdError, printable

if TYPE_CHECKING:
    from peerd.config.settings import Config
    from peerd.task.schema import Task

# What the system units replace with empty folders.
HIDDEN_FROM_SERVICES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")

INHERITED_STATISTICS = (
    "It scales its columns by the statistics that its first weights were trained with,"
    " which every member receives."
)

data_option = click.option(
    "--data",
    type=click.Path(path_type=Path, readable=False),
    help="This site's training data. Left out for an external model or a hub.",
)
validation_option = click.option(
    "--validation",
    type=click.Path(path_type=Path, readable=False),
    help="This site's own held-out data. All of --data is then trained on.",
)
weights_option = click.option(
    "--weights",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Start from this safetensors file, which every member receives.",
)


def own_config(home: Home) -> "Config":
    """A site may write its config.toml before it has a swarm."""
    from peerd.config.settings import Config
    from peerd.store import statements

    return statements.load_config(home) if home.config.exists() else Config()


def check_model(home: Home, task: "Task", files: Mapping[str, bytes]) -> None:
    """Build the model as `peerd data check` does, before every member is bound to it."""
    from peerd.config.policy import model_names, model_refusal, objective_refusal
    from peerd.task.language import GptModel
    from peerd.task.model import CustomModel, ExternalModel

    spec = task.model
    if isinstance(spec, ExternalModel):
        return
    own_gpt = isinstance(spec, GptModel) and not spec.pretrained
    is_plain = getattr(spec, "fine_tune", None) == "full" and not getattr(spec, "local", ())
    if own_gpt and is_plain and "weights" not in files:
        return  # parsing has checked its shape, and a hub may lack the memory to build it
    config = own_config(home)
    allowed = config.policy.allowed_models
    unchecked = "Warning: the model was not tried; run `peerd data check` at a site that trains."
    # Code and folders are opened only with the site's consent, and a hub need not have them.
    if model_refusal(task, None) and model_refusal(task, allowed):
        return say(f"{unchecked} {model_refusal(task, allowed)}")
    package = spec.tag if spec.tag in ("timm", "transformers") else "torch"
    if isinstance(spec, CustomModel):
        package = spec.factory.split(":")[0].split(".")[0]
    if find_spec(package) is None:
        return say(f"{unchecked} It needs {package}, which is not installed here.")

    from peerd.data.examples import Site
    from peerd.data.task_files import write_files
    from peerd.models.build import build_model
    from peerd.models.tensors import all_tensors, load_given
    from peerd.objectives.choose import objective_for

    if refusal := objective_refusal(task, allowed):
        say(f"Warning: the objective was not tried. {' '.join(refusal)}")
    elif task.objective and find_spec(task.objective.factory.split(":")[0].split(".")[0]) is None:
        say("Warning: the objective was not tried, since it is not installed here.")
    elif task.objective:
        objective_for(task).load_code(allowed)
    with tempfile.TemporaryDirectory() as folder:
        paths = write_files(files, Path(folder))
        try:  # published weights are not fetched
            site = Site.configured(config, paths, allowed_models=model_names(task))
            model = build_model(task, site, pretrained=own_gpt)
        except ConfigError:
            raise
        except PeerdError as error:  # the model's hub is out of reach
            return say(f"{unchecked} {printable(str(error), 1000)}")
        all_tensors(model)
        if "weights" in paths:
            load_given(model, paths["weights"])


def warn_if_not_private(task: "Task") -> None:
    if task.scheme != "local" and not task.secure:
        say(
            f'Warning: aggregation.kind = "{task.aggregation.kind}" is not private: '
            "other members see this site's updates."
        )


def is_hidden_from_services(path: Path) -> bool:
    return any(path.resolve().is_relative_to(folder) for folder in HIDDEN_FROM_SERVICES)


def say_how_to_start(home: Home, data: Path | None) -> None:
    if home.is_system and data and is_hidden_from_services(data):
        say(
            f"Warning: the service cannot see {data.absolute()}; move it under /srv, and set "
            f"`data` in {home.config}."
        )
    if data is not None:
        say(f"`peerd data check` tries this site's data; its path is `data` in {home.config}.")
    say(f"Start the node with `{start_command(home)}`.")


def announce(home: Home) -> None:
    """Have the daemon pass on what the owner has just signed."""
    try:
        if not Client(home).reload_if_running():
            say(f"Members hear of it once this node runs; start it with `{start_command(home)}`.")
    except ConfigError as error:
        say(f"The daemon passes it on, but keeps its old config: {printable(str(error), 2000)}")
