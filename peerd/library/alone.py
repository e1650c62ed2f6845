"""Training in the caller's process, with no daemon and no peers."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

import torch

from peerd.api.reports import Event
from peerd.config.policy import names_to_allow
from peerd.data.examples import Site
from peerd.data.task_files import attachments, read_settings, write_files
from peerd.errors import ConfigError
from peerd.inference.loading import TrainedModel
from peerd.models.tensors import digest, shared_tensors, write_tensors
from peerd.store.checkpoints import MODEL, StoredModel
from peerd.store.versions import Version
from peerd.task.parse import parse_task
from peerd.training.newton import trainer_for
from peerd.training.team import Team, choose_devices

SITE_NAME = "owner"  # `peerd create`'s default, so that both shuffle alike


class Alone:
    def __init__(self, task_file: Path, data: Path, device: str, weights: Path | None) -> None:
        self._text, source = read_settings(str(task_file))
        task = parse_task(self._text, source)
        for key, value in {
            "[privacy]": task.privacy,
            "aggregation.outer": task.aggregation.outer,
            "aggregation.max_update": task.aggregation.max_update,
        }.items():
            if value is not None:
                raise ConfigError(
                    f"{source} sets {key}, which only a daemon applies; "
                    "remove it, or run `peerd create` on the task and pass home=."
                )
        self._folder = Path(tempfile.mkdtemp(prefix="peerd-"))
        files: dict[str, Path] = {}
        allowed = names_to_allow(task)
        self._site = Site(files, allowed_models=allowed, cache=self._folder / "cache")
        weakref.finalize(self._site, shutil.rmtree, self._folder, ignore_errors=True)
        files.update(write_files(attachments(task, task_file.parent, data, weights), self._folder))
        self._trainer = trainer_for(task)(
            task, self._site, data, SITE_NAME, Team(choose_devices(device)[0])
        )
        self._trainer.use_statistics(self._trainer.statistics)
        self._stopped = threading.Event()
        self._round = 0

    def events(self) -> Iterator[Event]:
        events, ours = self._trainer.train_alone(self._stopped.is_set), torch.get_rng_state()
        while not self._stopped.is_set():
            # Between events the caller's code runs. Neither may disturb the other's randomness.
            with torch.random.fork_rng(devices=[]), torch.enable_grad():
                torch.set_rng_state(ours)
                event = next(events, None)
                ours = torch.get_rng_state()
            if event is None:
                return
            if event.kind == "round":
                self._round = event.round
            yield event

    def stop(self) -> None:
        self._stopped.set()

    def trained(self) -> TrainedModel:
        trainer, tensors = self._trainer, shared_tensors(self._trainer.model)
        kept = {name: torch.from_numpy(values) for name, values in trainer.kept.items()}
        write_tensors(tensors | kept, self._folder / MODEL)
        stored = StoredModel(
            task=trainer.task,
            task_text=self._text,
            task_version=1,
            round=self._round,
            model_digest=digest(tensors),
            weights=self._folder / MODEL,
            statistics=trainer.statistics,
            files=dict(self._site.files),
        )
        return TrainedModel(trainer.model.eval(), self._site, Version(stored, []))
