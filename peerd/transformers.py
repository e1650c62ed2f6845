"""A Hugging Face Trainer in a swarm: `Trainer(..., callbacks=[SwarmCallback(round_steps=50)])`.

A callback sees neither batches nor losses, and cannot lengthen a run. So this one wraps those
public methods of its Trainer that do.
"""

import inspect
import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from peerd.client.attach import Swarm
from peerd.client.steps import NO_SHARDING, RoundOptions, StepRounds
from peerd.errors import ConfigError, PeerdError
from peerd.extras import install_command

try:
    from accelerate.data_loader import get_sampler
    from transformers import Trainer, TrainerCallback, set_seed
    from transformers.trainer_pt_utils import find_batch_size
    from transformers.trainer_utils import has_length
except ModuleNotFoundError as error:
    raise ConfigError(
        f"peerd.transformers needs {error.name}; run `{install_command('transformers')}`."
    ) from None

log = logging.getLogger("peerd")


class TrainerSwarmCallback(TrainerCallback):  # type: ignore[misc]
    """Averages after every `round_steps` optimizer steps, or else after every epoch.

    The Trainer runs until the swarm finishes. `home` and `timeout` are those of `peerd.attach`.
    """

    swarm: Swarm
    """From the start of training."""

    def __init__(
        self,
        round_steps: int | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
    ) -> None:
        self._options = RoundOptions(round_steps, home, timeout)
        self._trainer: Any = None
        self._rounds: StepRounds | None = None
        self._samples, self._loss = 0, 0.0  # of the step so far

    def on_init_end(self, *_: Any, **__: Any) -> None:
        self._bind()

    def on_train_begin(self, args: Any, state: Any, *_: Any, **given: Any) -> None:
        self._bind()
        loader = given["train_dataloader"]
        rounds = self._rounds or self._attach(loader)
        rounds.begin(self._save, self._load)
        set_seed(self.swarm.seed)  # or a script that is started again would repeat its batches
        if hasattr(sampler := get_sampler(loader), "initial_seed"):
            sampler.initial_seed = self.swarm.seed

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        assert self._rounds is not None
        self._rounds.count(self._samples, self._loss)
        self._samples, self._loss = 0, 0.0
        if state.global_step >= state.max_steps:
            control.should_training_stop = False
        self._rounds.step(state.epoch % 1 == 0, self._metrics)
        if self.swarm.finished:
            control.should_training_stop = True
        elif state.global_step >= state.max_steps:  # not the final weights, so none to save
            control.should_save &= state.global_step == state.max_steps

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        assert self._rounds is not None
        self._rounds.end_epoch()

    def on_evaluate(self, *_: Any, metrics: dict[str, Any], **__: Any) -> None:
        if self._rounds is not None:
            self._rounds.report({k.removeprefix("eval_"): v for k, v in metrics.items()})

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._leave()
        if self.swarm.finished:
            return
        early = f"The Trainer ended after round {self.swarm.round} of {self.swarm.rounds}"
        if not control.should_training_stop:
            raise PeerdError(
                f"{early}; give the callback in Trainer(callbacks=[...]), which lets it "
                "lengthen the run, and start the script again."
            )
        log.warning("%s, so this site leaves the swarm early.", early)

    def _bind(self) -> None:
        if (trainer := _calling_trainer()) is self._trainer:
            return
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise ConfigError(NO_SHARDING)
        self._trainer = trainer
        wrappers: dict[str, Callable[..., Any]] = {
            "train": self._train,
            "set_initial_training_values": self._plan,
            "get_batch_samples": self._batches,
            "training_step": self._training_step,
        }
        for name, wrapper in wrappers.items():
            setattr(trainer, name, partial(wrapper, getattr(trainer, name)))

    def _attach(self, loader: Any) -> StepRounds:
        if self._options.round_steps is None and not has_length(loader):
            raise ConfigError(
                "The dataset has no length, so an epoch cannot be a round; "
                "give SwarmCallback(round_steps=...)."
            )
        self._leave()
        self._rounds = StepRounds(self._trainer.model, self._options)
        self.swarm = self._rounds.swarm
        self._samples, self._loss = 0, 0.0
        return self._rounds

    def _leave(self) -> None:
        if self._rounds is not None:
            self._rounds = None
            self.swarm.close()

    def _save(self) -> dict[str, Any]:
        trainer, scaler = self._trainer, self._trainer.accelerator.scaler
        return {
            "optimizer": trainer.optimizer.state_dict(),
            "schedule": trainer.lr_scheduler.state_dict(),
            "scaler": scaler.state_dict() if scaler else None,
            "global_step": trainer.state.global_step,
        }

    def _load(self, state: dict[str, Any]) -> None:
        trainer, scaler = self._trainer, self._trainer.accelerator.scaler
        trainer.optimizer.load_state_dict(state["optimizer"])
        trainer.lr_scheduler.load_state_dict(state["schedule"])
        if scaler and state["scaler"]:
            scaler.load_state_dict(state["scaler"])
        trainer.state.global_step = state["global_step"]

    def _metrics(self) -> dict[str, Any]:
        return {"learning_rate": self._trainer.optimizer.param_groups[0]["lr"]}

    # Each of these takes the Trainer's method that it wraps.

    def _train(self, train: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return train(*arguments, **options)
        finally:  # no callback hears of an exception
            self._leave()

    def _plan(self, plan: Callable[..., Any], args: Any, loader: Any) -> tuple[Any, ...]:
        """Epochs without end, and a schedule that does not reach zero before the last round."""
        _, epoch_steps, *sizes, steps = plan(args, loader)
        self._attach(loader)
        needed = self.swarm.rounds * (self._options.round_steps or epoch_steps)
        if steps < needed:
            log.warning("The swarm's rounds take %d steps, not the Trainer's %d.", needed, steps)
        return 0 if self.swarm.finished else sys.maxsize, epoch_steps, *sizes, max(steps, needed)

    def _batches(self, take: Callable[..., Any], batches: Any, *arguments: Any) -> Any:
        return take(iter(()) if self.swarm.finished else batches, *arguments)

    def _training_step(self, step: Callable[..., Any], model: Any, inputs: Any, *rest: Any) -> Any:
        samples = find_batch_size(inputs)
        if samples is None:
            raise PeerdError("A batch holds no tensor, so its samples cannot be counted.")
        loss = step(model, inputs, *rest)
        self._samples += samples
        self._loss = self._loss + loss.detach()  # each batch gives its share of the step's
        return loss


def _calling_trainer() -> Any:
    """Callbacks are not given their Trainer, but are only ever called by it."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    if frame is None:
        raise ConfigError("peerd.transformers.SwarmCallback works only in a transformers.Trainer.")
    return frame.f_locals["self"]


SwarmCallback = TrainerSwarmCallback
