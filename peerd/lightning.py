"""A Lightning Trainer in a swarm: `lightning.Trainer(callbacks=[SwarmCallback()])`."""

import logging
import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import nn

from peerd.client.attach import Swarm
from peerd.client.steps import NO_SHARDING, RoundOptions, StepRounds
from peerd.errors import ConfigError
from peerd.extras import install_command
from peerd.models.tensors import unwrap

try:
    from lightning.pytorch import Callback, seed_everything, strategies
    from lightning.pytorch.utilities.data import extract_batch_size
except ModuleNotFoundError as error:
    raise ConfigError(
        f"peerd.lightning needs {error.name}; run `{install_command('lightning')}`."
    ) from None

_SHARDING = (
    strategies.FSDPStrategy | strategies.DeepSpeedStrategy | strategies.ModelParallelStrategy
)

_VALIDATION = re.compile(r"val(id(ation)?)?[_/]")  # how the names of such metrics begin

log = logging.getLogger("peerd")


class LightningSwarmCallback(Callback):  # type: ignore[misc]
    """Averages after every `round_steps` optimizer steps, or else after every epoch.

    `fit` runs until the swarm finishes. `model` is the part of the LightningModule to share.
    `home` and `timeout` are those of `peerd.attach`.
    """

    swarm: Swarm
    """From the start of `fit`."""

    def __init__(
        self,
        round_steps: int | None = None,
        *,
        model: nn.Module | None = None,
        home: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
    ) -> None:
        self._options, self._model = RoundOptions(round_steps, home, timeout), model
        self._rounds: StepRounds | None = None

    def setup(self, trainer: Any, *_: Any, **__: Any) -> None:
        if isinstance(trainer.strategy, _SHARDING):
            raise ConfigError(NO_SHARDING)

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        model = network_of(module) if self._model is None else self._model
        self._rounds = StepRounds(model, self._options)
        self.swarm = self._rounds.swarm
        # Or a script that is started again would repeat its batches.
        workers = os.environ.get("PL_SEED_WORKERS") == "1"
        seed_everything(self.swarm.seed, workers=workers, verbose=False)
        loop = trainer.fit_loop
        self._planned = loop.max_epochs, loop.max_steps
        loop.min_epochs = loop.epoch_loop.min_steps = None
        loop.max_epochs, loop.epoch_loop.max_steps = 0 if self.swarm.finished else -1, -1

    def on_train_start(self, trainer: Any, module: Any) -> None:
        assert self._rounds is not None
        self._warn_of_short_plan(trainer)
        self._rounds.begin(partial(_save, trainer), partial(_load, trainer))

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._step_before = trainer.global_step

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        assert self._rounds is not None
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None:  # Lightning has divided it
            loss = loss.detach().float().mean() * trainer.accumulate_grad_batches
        self._rounds.count(extract_batch_size(batch), loss)
        if trainer.global_step != self._step_before:
            ends_epoch = trainer.is_last_batch or index + 1 == trainer.num_training_batches
            self._rounds.step(ends_epoch, partial(_metrics, trainer))
        if self.swarm.finished:
            trainer.should_stop = True

    def on_train_epoch_end(self, *_: Any) -> None:
        assert self._rounds is not None
        self._rounds.end_epoch()

    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        if self._rounds is not None and not trainer.sanity_checking:
            logged = trainer.callback_metrics.items()
            self._rounds.report({k[m.end() :]: v for k, v in logged if (m := _VALIDATION.match(k))})

    def on_fit_end(self, trainer: Any, *_: Any) -> None:
        self._leave(trainer)
        if not self.swarm.finished:
            log.warning(
                "Lightning ended after round %d of %d, so this site leaves the swarm early.",
                *(self.swarm.round, self.swarm.rounds),
            )

    def on_exception(self, trainer: Any, *_: Any) -> None:
        self._leave(trainer)

    def _leave(self, trainer: Any) -> None:
        if self._rounds is not None:
            self._rounds = None
            self.swarm.close()
            trainer.fit_loop.max_epochs, trainer.fit_loop.epoch_loop.max_steps = self._planned

    def _warn_of_short_plan(self, trainer: Any) -> None:
        """A schedule that was built for the planned length may end too soon."""
        (epochs, steps), rounds = self._planned, self.swarm.rounds
        epoch_steps = -(
            -min(trainer.num_training_batches, 2**62) // trainer.accumulate_grad_batches
        )
        needed = rounds * (self._options.round_steps or epoch_steps)
        short = 0 <= steps < needed or 0 <= (epochs or -1) * epoch_steps < needed
        if short and trainer.lr_scheduler_configs:
            log.warning(
                "The swarm's rounds take %d steps, more than max_epochs or max_steps allow. "
                "Training goes on past them; make sure that the schedule lasts as long.",
                needed,
            )


def network_of(module: nn.Module) -> nn.Module:
    """The model that a LightningModule only wraps, so that it has the names that it has elsewhere.

    That is a child of a class of its own which holds all the tensors; otherwise it is the module.
    """
    module = unwrap(module)
    for child in map(unwrap, module.children()):
        holds_all = len(child.state_dict()) == len(module.state_dict())
        if holds_all and not type(child).__module__.startswith("torch.nn."):
            return child
    return module


def _stateful(trainer: Any) -> dict[str, Any]:
    loop = trainer.fit_loop.epoch_loop
    return {
        **{f"optimizer {i}": optimizer for i, optimizer in enumerate(trainer.optimizers)},
        **{f"schedule {i}": c.scheduler for i, c in enumerate(trainer.lr_scheduler_configs)},
        "precision": trainer.precision_plugin,
        "steps": loop.automatic_optimization.optim_progress,
        "manual steps": loop.manual_optimization.optim_step_progress,
    }


def _save(trainer: Any) -> dict[str, Any]:
    state = {name: part.state_dict() for name, part in _stateful(trainer).items()}
    last = trainer.is_last_batch or trainer.fit_loop.batch_idx + 1 == trainer.num_training_batches
    return state | {"epochs": trainer.current_epoch + last}


def _load(trainer: Any, state: dict[str, Any]) -> None:
    for name, part in _stateful(trainer).items():
        part.load_state_dict(state[name])
    progress = trainer.fit_loop.epoch_progress
    if not progress.current.ready:  # at the start; an epoch that is under way keeps its number
        progress.increment_by(state["epochs"])


def _metrics(trainer: Any) -> dict[str, Any]:
    rate = trainer.optimizers[0].param_groups[0]["lr"]
    logged = {k: v for k, v in trainer.callback_metrics.items() if not _VALIDATION.match(k)}
    return {"learning_rate": rate} | logged


SwarmCallback = LightningSwarmCallback
