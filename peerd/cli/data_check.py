"""What `peerd data check` does and prints. Torch is loaded only once the task has passed."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from peerd.aggregation.traffic import TrafficForecast, forecast
from peerd.cli.terminal import size, width
from peerd.config.home import Home
from peerd.config.settings import Config
from peerd.data.task_files import attachments, read_settings, write_files
from peerd.errors import DataError, PeerdError, printable
from peerd.store import statements
from peerd.task.parse import parse_task
from peerd.task.schema import Task
from peerd.weights.layout import ModelLayout, TensorSpec

if TYPE_CHECKING:
    from peerd.data.examples import Site, Summary
    from peerd.training.trainer import Trainer

MAX_TRIAL_STEPS = 100
MAX_LISTED = 30  # lines under one heading; --json has them all


@dataclass(frozen=True)
class Subject:
    task: Task
    site: "Site"
    data: Path
    device: str | list[str]


@dataclass(frozen=True)
class Trial:
    device: str
    seconds: float
    peak_memory_bytes: int
    loss: float | None  # none if it is not finite
    traffic: TrafficForecast | None = None  # none where nothing is sent


@contextmanager
def subject(
    home: Home,
    task_file: str | None,
    data: Path | None,
    allow: Sequence[str],
    encoding: str | None = None,
) -> Iterator[Subject]:
    """The node's settings apply where there is a node; with a task file none is needed."""
    has_config = task_file is None or os.access(home.config, os.R_OK)
    config = statements.load_config(home) if has_config else Config()
    config = replace(config, encoding=encoding or config.encoding)
    if task_file is None:
        signed_task = statements.load_signed_task(home)
        task, files = statements.task_of(signed_task), statements.attached_files(home, signed_task)
        if "weights" in files and not files["weights"].exists():
            del files["weights"]  # not fetched yet, and a trial needs none
    else:
        task, files = parse_task(*read_settings(task_file)), {}
    if task.data is None:
        raise PeerdError("The task's model is external, so peerd reads no data; check your script.")
    validation = None
    if data is None:
        if config.data is None:
            raise click.UsageError("Say which data to check, with --data PATH.")
        data = home.resolve(config.data)
        validation = home.resolve(config.validation) if config.validation else None

    from peerd.data.examples import Site

    allowed = config.policy.allowed_models
    if allow:
        allowed = [*allow, task.model.tag]
    with tempfile.TemporaryDirectory(prefix="peerd-check-") as scratch:
        if task_file is not None:
            attached = attachments(task, Path(task_file).parent, data, None, config)
            files = write_files(attached, Path(scratch))
        site = Site.configured(config, files, allowed_models=allowed, validation=validation)
        yield Subject(task, site, data, config.worker.device)


def examine(subject: Subject, trial: bool) -> tuple["Summary", Trial | None, PeerdError | None]:
    """The summary, and the trial or why it failed. Bad data raises instead."""
    from peerd.data.held_out import open_parts
    from peerd.data.open import open_examples

    failure = None
    if trial:
        from peerd.training.newton import trainer_for
        from peerd.training.team import Team, choose_devices

        try:
            team = Team(choose_devices(subject.device)[0])
            trainer = trainer_for(subject.task)(
                subject.task, subject.site, subject.data, "check", team
            )
        except DataError:
            raise
        except PeerdError as error:
            failure = error
        else:
            try:
                return trainer.examples.summary(), _one_step(trainer), None
            except PeerdError as error:
                return trainer.examples.summary(), None, error
    if subject.site.validation:
        return (
            open_parts(subject.task, subject.data, subject.site).training.summary(),
            None,
            failure,
        )
    return open_examples(subject.task, subject.data, subject.site).summary(), None, failure


def _one_step(trainer: "Trainer") -> Trial:
    try:
        # Under privacy per record a batch is drawn at random, and an empty one has no loss.
        for _ in range(MAX_TRIAL_STEPS):
            metrics = next(trainer.train_alone()).metrics
            if metrics.get("samples") or not trainer.task.privacy:
                break
    except PeerdError:
        raise
    except Exception as error:  # a site's own model may raise anything
        reason = printable(str(error).partition("\n")[0] or "out of memory", 200)
        raise PeerdError(
            f"The trial batch failed ({reason}); check the task's model and batch_size."
        ) from None
    memory = metrics.get("peak_device_memory_bytes", metrics["peak_memory_bytes"])
    device, loss = str(trainer.team.device), metrics.get("loss")
    return Trial(device, metrics["seconds"], int(memory), loss, _traffic(trainer))


def _traffic(trainer: "Trainer") -> TrafficForecast | None:
    from peerd.models.tensors import parameter_names, shared_tensors

    if trainer.task.scheme == "local":
        return None
    parameters = set(parameter_names(trainer.model))
    specs = (  # a codec sends every type of float at one width
        TensorSpec(name, "F32" if t.is_floating_point() else "I32", t.shape, name in parameters)
        for name, t in shared_tensors(trainer.model).items()
    )
    return forecast(trainer.task, ModelLayout(tuple(specs)))


def as_json(summary: "Summary", trial: Trial | None) -> dict[str, Any]:
    tried = asdict(trial) if trial else None
    return {
        "samples": summary.samples,
        "skipped": sum(summary.skipped.values()),
        "skipped_reasons": dict(summary.skipped),
        "class_counts": dict(summary.class_counts),
        "missing": dict(summary.missing),
        "encoding": summary.encoding,
        "notes": list(summary.notes),
        "fingerprint": summary.fingerprint,
        "traffic": tried and tried.pop("traffic"),
        "trial": tried,
    }


def as_lines(summary: "Summary", trial: Trial | None) -> list[str]:
    lines = [f"Samples      {summary.samples:,} used, {sum(summary.skipped.values()):,} skipped"]
    lines += _counts("Skipped", summary.skipped, 0)
    lines += _counts("Classes", summary.class_counts, summary.samples)
    lines += _counts("Missing", summary.missing, summary.samples)
    if summary.encoding:
        lines.append(f"Encoding     {summary.encoding}")
    for number, note in enumerate(summary.notes):
        lines.append(f"{'' if number else 'Notes':<13}{printable(note, 700)}")
    lines.append(f"Fingerprint  {summary.fingerprint}")
    if trial:
        loss = "not finite" if trial.loss is None else f"{trial.loss:.3f}"
        cost = f"{trial.seconds * 1000:,.0f} ms, peak memory {size(trial.peak_memory_bytes)}"
        lines.append(f"Trial        one step on {trial.device}: {cost}, loss {loss}")
    if trial and (traffic := trial.traffic):
        usual, last = size(traffic.bytes_per_round), size(traffic.last_round_bytes)
        sent = f"{usual} a round" + (f" ({last} in the last)" if last != usual else "")
        lines.append(f"Traffic      {sent} each way at each of {traffic.sites} sites")
    return lines


def _counts(title: str, counts: Mapping[str, int], total: int) -> list[str]:
    shown = [(printable(name, 120), count) for name, count in list(counts.items())[:MAX_LISTED]]
    names = max((width(name) for name, _ in shown), default=0)
    digits = len(f"{max(counts.values(), default=0):,}")
    rows = [
        f"{name}{' ' * (names - width(name))}  {count:>{digits},}"
        + (f"  {count / total:6.1%}" if total else "")
        for name, count in shown
    ]
    if len(counts) > MAX_LISTED:
        rows.append(f"and {len(counts) - MAX_LISTED:,} more")
    return [f"{'' if number else title:<13}{row}" for number, row in enumerate(rows)]
