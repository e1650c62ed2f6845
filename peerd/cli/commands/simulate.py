"""`peerd simulate`: rehearse a task on this machine, with a real daemon for each site."""

import json
import shlex
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from peerd.cli import setup
from peerd.cli.options import json_option
from peerd.cli.terminal import say
from peerd.config.home import FIRST_SITE
from peerd.errors import ConfigError, PeerdError, printable

if TYPE_CHECKING:
    from peerd.local.swarm import LocalSwarm
    from peerd.task.schema import Task

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("simulate")
@click.argument("task_file", metavar="TASK", type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--data",
    multiple=True,
    required=True,
    metavar="[NAME=]PATH",
    help="One site's data; give it once for each site. The file gives the site its name.",
)
@click.option(
    "--validation",
    multiple=True,
    metavar="[NAME=]PATH",
    help="A site's own held-out data. Name the site, or give one for each --data, in their order.",
)
@click.option(
    "--evaluator",
    multiple=True,
    metavar="[NAME=]PATH",
    help="The data of a site that scores and does not train.",
)
@click.option(
    "--test", type=click.Path(exists=True, path_type=Path), help="Score the final model on this."
)
@click.option(
    "--keep",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Keep the sites' homes and logs in this new folder.",
)
@click.option("--config", type=FILE, help="Settings for every site's config.toml.")
@click.option(
    "--allow", multiple=True, metavar="MODEL", help="Let the task use this factory or folder."
)
@click.option(
    "--script", type=FILE, help="For an external model: run this with each site's PATH as argument."
)
@setup.weights_option
@json_option
def command(
    task_file: str,
    data: tuple[str, ...],
    validation: tuple[str, ...],
    evaluator: tuple[str, ...],
    test: Path | None,
    keep: Path | None,
    config: Path | None,
    allow: tuple[str, ...],
    script: Path | None,
    weights: Path | None,
    as_json: bool,
) -> None:
    """Run a task on this machine, with a real daemon for each site.

    Everything stays on loopback. With --keep, other commands take the folder as their --home, and
    then act as the first site.

    \b
    Example:
      peerd simulate task.toml --data north.csv --data south.csv --data west.csv --keep trial
    """
    from peerd.config.settings import parse_config
    from peerd.data.task_files import attachments, read_settings
    from peerd.local import simulation
    from peerd.local.process_group import orderly_exit
    from peerd.local.swarm import LocalSwarm
    from peerd.task.parse import parse_task

    text, source = read_settings(task_file)
    task, paths = parse_task(text, source), simulation.name_sites([*data, *evaluator])
    trainers, evaluators = list(paths)[: len(data)], list(paths)[len(data) :]
    held_out = simulation.assign(validation, trainers)
    simulation.check_sites(task, trainers, evaluators, len(held_out))
    check_options(task, test, keep, script)
    settings = site_settings(task, config, allow)
    first, owner = next(iter(paths.values())), parse_config(settings, "--config")
    files = attachments(task, Path(task_file).parent, first, weights, owner)
    sites = {name: None if script else path for name, path in paths.items()}
    if task.aggregation.hub is not None:
        sites[task.aggregation.hub] = None
    with orderly_exit(), ExitStack() as stack:
        folder = keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="peerd-")))
        swarm = LocalSwarm(
            folder, text, sites, settings, files=files, validation=held_out, evaluators=evaluators
        )
        stack.enter_context(swarm)
        (folder / FIRST_SITE).write_bytes(swarm.home(swarm.names[0]).path.name.encode())
        say(f"Starting a daemon for each of {', '.join(swarm.names)}.")
        swarm.start()
        scripts = simulation.start_scripts(swarm, script, paths) if script else {}
        if test:
            try_reading(swarm, test)
        statuses = simulation.run_to_end(swarm, scripts, show_round)
        swarm.close()
        for name, status in statuses.items():
            for warning in status["warnings"]:
                say(printable(f"{name}: {warning['message']}", 2000))
        show_result(swarm, statuses[swarm.names[0]], test, as_json)
    if keep:
        say(f"See the study with `peerd report {shlex.quote(str(keep))}`.")
    else:
        say("Nothing was kept; with --keep DIR, `peerd report` can show the study.")


def check_options(task: "Task", test: Path | None, keep: Path | None, script: Path | None) -> None:
    if task.data is None and script is None:
        raise click.UsageError("The task's model is external; give its training with --script.")
    if task.data is not None and script is not None:
        raise click.UsageError("--script has no effect unless the task's model is external.")
    if task.data is None and test is not None:
        raise click.UsageError("peerd cannot score an external model; drop --test.")
    if keep and keep.exists() and (not keep.is_dir() or any(keep.iterdir())):
        raise PeerdError(f"{keep} exists and is not an empty folder; name a new one.")


def site_settings(task: "Task", config: Path | None, allow: tuple[str, ...]) -> str:
    """The text that every site's config.toml starts from."""
    from peerd.config.policy import model_names, model_refusal, objective_refusal
    from peerd.config.settings import parse_config
    from peerd.data.task_files import read_settings

    if config and allow:
        raise click.UsageError("With --config, list models under policy.allowed_models there.")
    text, source = read_settings(str(config)) if config else ("", "--allow")
    if not config and task.objective and objective_refusal(task, allow):
        name = task.objective.factory
        raise ConfigError(
            f'The task needs the objective "{name}"; if you trust it, pass --allow {name}.'
        )
    if allow:
        allow += (task.model.tag,) * bool(task.objective)  # a list must name the model too
        text = f"[policy]\nallowed_models = {json.dumps(allow, ensure_ascii=False)}\n"
    given = parse_config(text, source)
    if given.signaling or given.data:
        raise ConfigError(f"{source} sets signaling or data, which simulate gives; remove them.")
    if not config and model_refusal(task, given.policy.allowed_models):
        name = printable(model_names(task)[0])
        raise ConfigError(
            f'The task needs the model "{name}"; if you trust it, pass --allow {name}.'
        )
    return text


def try_reading(swarm: "LocalSwarm", test: Path) -> None:
    """A fault in the test data must not show only when the training is over."""
    from peerd.data.examples import Site
    from peerd.data.open import open_examples, part_to_score
    from peerd.store import statements

    home = swarm.home(swarm.names[0])
    config = statements.load_config(home)
    files = statements.attached_files(home, statements.load_signed_task(home))
    site = Site.configured(config, files)
    open_examples(swarm.task, part_to_score(swarm.task, test), site)


def show_round(status: dict[str, Any]) -> None:
    say(f"round {status['round']}/{status['rounds']}  model {status['model_digest'][:8]}")


def show_result(
    swarm: "LocalSwarm", status: dict[str, Any], test: Path | None, as_json: bool
) -> None:
    result = {key: status[key] for key in ("round", "model_digest")} | {"sites": swarm.names}
    lines = [f"Every site holds model {status['model_digest'][:8]}, of round {status['round']}."]
    if test:
        from peerd.cli.commands.trained import describe_scores
        from peerd.inference.loading import load_trained

        trained = load_trained(swarm.home(swarm.names[0]))
        result |= trained.evaluate(test)
        lines += ["", *describe_scores(trained.objective, result)]
    click.echo(json.dumps(result, indent=2) if as_json else "\n".join(lines))
