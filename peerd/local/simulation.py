"""Run any task to its end on this machine, and stop at the first fault that a site reports."""

import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from peerd.api import warning_kinds as kinds
from peerd.errors import ConfigError, PeerdError, printable
from peerd.local.swarm import LocalSwarm, Process
from peerd.membership.seats import MAX_NAME_CHARACTERS
from peerd.store.figures import has_all_figures
from peerd.task.schema import Task

Status = dict[str, Any]

POLL_SECONDS = 0.25
STALL_SECONDS = 300.0  # in which no site trains and no round commits
LOG_TAIL_LINES = 15
ENDINGS = re.compile(r"\.\w+(\.(gz|bz2|xz|zip))?$")

# A real node waits for its operator to mend these. Any other error may pass by itself.
FATAL = {
    kind.code
    for kind in (
        *(kinds.WORKER_FAILED, kinds.TASK_HELD, kinds.MODEL_MISMATCH, kinds.MEAN_REFUSED),
        *(kinds.PRIVACY_BUDGET, kinds.PRIVACY_LEDGER, kinds.DISK_FULL),
    )
}
NO_FIGURES = {kinds.FIGURES_HELD.code, kinds.FIGURES_LEFT_OUT.code}


def name_sites(arguments: Sequence[str]) -> dict[str, Path]:
    """`NAME=PATH`, or a path, named by the last of its parts that tells it from the others."""
    given = [_split(argument) for argument in arguments]
    parts = [_parts(path) for name, path in given if not name]
    levels = [*zip(*parts, strict=False), [f"{p[0]}-{n}" for n, p in enumerate(parts, 1)]]
    found = iter(next(level for level in levels if len(set(level)) == len(parts)))
    sites: dict[str, Path] = {}
    for name, path in given:
        if (name := name or next(found)) in sites:
            raise ConfigError(f"Two sites are named '{name}'; give each its own, as in NAME=PATH.")
        sites[name] = path
    return sites


def assign(arguments: Sequence[str], names: Sequence[str]) -> dict[str, Path]:
    """A path for some of the sites: each as `NAME=PATH`, or else one for each, in their order."""
    given = [_split(argument) for argument in arguments]
    if len(given) == len(names) and not any(name for name, _ in given):
        return {name: path for name, (_, path) in zip(names, given, strict=True)}
    if len(dict(given)) < len(given) or not dict(given).keys() <= set(names):
        raise ConfigError(
            "Give --validation once for each --data, or as NAME=PATH for some of "
            f"{', '.join(names)}."
        )
    return dict(given)


def _split(argument: str) -> tuple[str, Path]:
    name, sign, rest = argument.partition("=")
    is_named = sign and not Path(argument).exists()
    name, path = (name, Path(rest).expanduser()) if is_named else ("", Path(argument))
    if not path.exists():
        raise ConfigError(f"{path} does not exist; check the name.")
    return name, path


def _parts(path: Path) -> list[str]:
    """The file's name without its endings, and then each folder above it."""
    last, *folders = reversed(Path(os.path.abspath(path)).parts)
    names = [last if path.is_dir() else ENDINGS.sub("", last), *folders]
    return [printable(name).strip()[: MAX_NAME_CHARACTERS - 4].strip() or "site" for name in names]


def check_sites(
    task: Task, names: Sequence[str], evaluators: Sequence[str], validating: int
) -> None:
    """Refuse a swarm that would wait for ever. `validating` sites have held-out files."""
    if task.scheme == "local" and len(names) > 1:
        raise ConfigError(
            'The task has scheme = "local", so its site trains alone; give one --data.'
        )
    if len(names) < task.min_peers:
        raise ConfigError(
            f"A round of this task needs {task.min_peers} sites, and {len(names)} were given; "
            "give --data once for each site."
        )
    if absent := [name for name in task.aggregation.required if name not in names]:
        raise ConfigError(
            f"The task requires {printable(', '.join(absent))}, and the sites are "
            f"{', '.join(names)}; name them as in --data NAME=PATH."
        )
    splits = task.data is None or task.data.validation_split > 0
    if task.study.evaluate and not splits and validating + len(evaluators) < task.min_peers:
        raise ConfigError(
            f"study.evaluate needs held-out samples at {task.min_peers} sites; raise "
            "data.validation_split, or give --validation."
        )
    if evaluators and (task.scheme == "local" or not task.study.pools):
        raise ConfigError("--evaluator has no effect unless the task's [study] pools figures.")
    if task.aggregation.hub in (*names, *evaluators):
        raise ConfigError(
            f"'{task.aggregation.hub}' is the task's hub, which holds no data; "
            "give that site another name, as in --data NAME=PATH."
        )


def start_scripts(swarm: LocalSwarm, script: Path, data: Mapping[str, Path]) -> dict[str, Process]:
    """Run an external model's script once for each site, with that site's data as its argument."""
    return {
        name: swarm.spawn(
            ["env", f"PEERD_HOME={swarm.home(name).path}", sys.executable, str(script), str(path)],
            _script_log(swarm, name),
        )
        for name, path in data.items()
    }


def run_to_end(
    swarm: LocalSwarm, scripts: Mapping[str, Process], on_round: Callable[[Status], None]
) -> dict[str, Status]:
    """Wait until all sites have finished on one model. `on_round` gets the first site's status."""
    shown, moved = 0, time.monotonic()
    while True:
        statuses = {name: status for name in swarm.names if (status := swarm.status(name))}
        _check(swarm, scripts, statuses)
        if (first := statuses.get(swarm.names[0])) and first["round"] > shown:
            shown, moved = first["round"], time.monotonic()
            on_round(first)
        finished = [s["model_digest"] for s in statuses.values() if _is_done(swarm, s)]
        running = any(script.poll() is None for script in scripts.values())
        if len(finished) == len(swarm.names) and len(set(finished)) == 1:
            if not running:
                return statuses
        elif any(status["state"] == "training" for status in statuses.values()):
            moved = time.monotonic()
        elif time.monotonic() - moved > STALL_SECONDS:
            raise _stalled(swarm, statuses)
        time.sleep(POLL_SECONDS)


def _is_done(swarm: LocalSwarm, status: Status) -> bool:
    home, study = swarm.home(status["name"]), swarm.task.study
    if status["state"] != "finished":
        return False
    given_up = {warning["code"] for warning in status["warnings"]} & NO_FIGURES
    return bool(given_up) or has_all_figures(home, 1, study, status["round"])


def _check(
    swarm: LocalSwarm, scripts: Mapping[str, Process], statuses: Mapping[str, Status]
) -> None:
    for name, script in scripts.items():
        if code := script.poll():
            log = _script_log(swarm, name).read_text(errors="replace")
            raise _with_tail(f"The script of {name} ended with code {code}.", log)
    for name in swarm.names:
        if (code := swarm.process(name).poll()) is not None:
            raise _with_tail(f"The daemon of {name} ended with code {code}.", swarm.log(name))
    for name, status in statuses.items():
        for warning in status["warnings"]:
            if warning["code"] in FATAL:
                raise PeerdError(f"{name}: {warning['message']}")


def _stalled(swarm: LocalSwarm, statuses: Mapping[str, Status]) -> PeerdError:
    error = PeerdError(f"No site has trained for {STALL_SECONDS:g} s, and the task is unfinished.")
    for name in swarm.names:
        status = statuses.get(name, {"state": "silent", "warnings": []})
        messages = (warning["message"] for warning in status["warnings"])
        error.add_note(" ".join([f"{name} is {status['state']}.", *messages]))
    return error


def _with_tail(message: str, log: str) -> PeerdError:
    error = PeerdError(message)
    error.add_note("\n".join(log.splitlines()[-LOG_TAIL_LINES:]))
    return error


def _script_log(swarm: LocalSwarm, name: str) -> Path:
    return swarm.folder / f"{swarm.home(name).path.name}.script.log"
