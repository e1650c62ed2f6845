"""`peerd.attach`: take part in a swarm from your own training loop."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, SupportsFloat, SupportsIndex

import msgspec
from torch import nn

from peerd.api.trainer_messages import Train
from peerd.client.connection import DaemonConnection
from peerd.client.ranks import Ranks
from peerd.client.script_state import read_state, state_writer
from peerd.client.site_tensors import SiteTensors
from peerd.client.torch_model import TorchModel
from peerd.client.waiting import Patience
from peerd.config.home import Home
from peerd.errors import PeerdError, printable
from peerd.models.tensors import match_stored_names
from peerd.store.checkpoints import head_names
from peerd.task.model import ExternalModel
from peerd.task.parse import parse_task
from peerd.task.schema import Task

log = logging.getLogger("peerd")


def attach(
    model: nn.Module, home: str | os.PathLike[str] | None = None, *, timeout: float | None = None
) -> "Swarm":
    """Join the swarm of the daemon in `home`, and return once `model` holds its weights.

    After `timeout` seconds it raises a PeerdError, also a TimeoutError, that says who is awaited.
    Under torchrun, every rank calls this, and then each method of the result.
    """
    return Swarm(model, Home.locate(home), timeout)


class RoundNews(msgspec.Struct):
    """What every rank learns with the weights."""

    round: int
    seed: int
    finished: bool
    participants: list[str]


class Swarm:
    """A model's place in a swarm. Leave it with `close`, or use it in a `with` statement."""

    round: int
    """The round whose weights the model last received; 0 for the first weights."""
    finished: bool
    """Whether those were the task's final weights."""
    participants: list[str]
    """The sites whose updates went into those weights; none for the first weights."""
    seed: int
    """For this round's shuffle and dropout. It differs by site, by round and for each new try."""
    task: Task
    """The signed task."""

    def __init__(self, model: nn.Module, home: Home, timeout: float | None = None) -> None:
        self._home, self._ranks, self._patience = home, Ranks(), Patience(home)
        self._link: DaemonConnection | None = None  # on rank 0
        self._closed = False
        match_stored_names(model, lambda: self._ranks.agree(lambda: head_names(home), list[str]))
        self._tensors = SiteTensors(model, self._ranks)
        try:
            self._patience.begin(timeout)
            self._ranks.agree(self._connect)
            self._await_weights()
            text = self._ranks.agree(lambda: self._connection.task_text, str)
            self.task = parse_task(text, "the swarm's task")
        except BaseException:
            self.close()
            raise

    @property
    def rounds(self) -> int:
        """How many rounds the task has."""
        return self.task.training.rounds

    @property
    def settings(self) -> dict[str, Any]:
        """The task's [model.settings] table, which is the same at every site."""
        assert isinstance(self.task.model, ExternalModel)
        return self.task.model.settings

    @property
    def should_stop(self) -> bool:
        """Whether the others have stopped waiting: call `average` now, with the work so far."""
        return self._ranks.agree(lambda: self._connection.should_stop, bool)

    def average(
        self,
        samples: SupportsIndex,
        metrics: Mapping[str, SupportsFloat] | None = None,
        *,
        timeout: float | None = None,
        state: object = None,
    ) -> None:
        """Contribute the model, weighted by `samples`, and block until it holds shared weights.

        Those are the next round's or, if this update could not be used, this round's again. With
        `aggregation.overlap` it returns once the update is handed in, except in the last round.
        `metrics` go to this node's own round log and status. `state` stays at this site, with the
        round, for `stored_state`. After a time-out, another call goes on with the same wait.
        """
        self._patience.begin(timeout)
        self._tensors.collect()
        self._ranks.agree(lambda: self._offer(samples, metrics or {}, state))
        self._await_weights()

    def poll(self) -> bool:
        """With `aggregation.overlap`, fold a round that has committed into the model. Never waits.

        Call it between optimizer steps. Returns whether it changed the model.
        """
        if not self._ranks.agree(lambda: self._connection.has_news, bool):
            return False
        self._tensors.collect()
        news = self._ranks.agree(lambda: self._news(self._connection.poll()), RoundNews | None)
        if news is not None:
            self._take(news)
        return news is not None

    def report(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """Add scores of `round`'s weights to this node's status and round log, once a round."""
        self._ranks.agree(lambda: self._connection.report(metrics))

    def stored_state(self) -> Any:
        """The `state` of this site's last update up to `round`, or None. Read it after `attach`."""
        data = self._ranks.agree(self._read_local, bytes | None)
        try:
            return None if data is None else read_state(data)
        except ValueError as error:
            log.warning(
                "The stored state is damaged (%s); going on without it.", printable(str(error))
            )
            return None

    def close(self) -> None:
        self._closed = True
        if self._link:
            self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _await_weights(self) -> None:
        while (news := self._ranks.agree(self._advance, RoundNews | None)) is None:
            pass
        self._take(news)

    def _take(self, news: RoundNews) -> None:
        self._tensors.spread()
        self.round, self.seed, self.finished = news.round, news.seed, news.finished
        self.participants = news.participants

    # The rest runs on rank 0 only.

    @property
    def _connection(self) -> DaemonConnection:
        if self._closed or self._link is None:
            raise PeerdError("This swarm has been closed; call peerd.attach again.")
        return self._link

    def _connect(self) -> None:
        self._shared = TorchModel(self._tensors)
        self._link = DaemonConnection(self._home, self._shared)

    def _offer(
        self, samples: SupportsIndex, metrics: Mapping[str, SupportsFloat], state: object
    ) -> None:
        self._connection.offer(samples, metrics, None if state is None else state_writer(state))
        if not self.task.aggregation.overlap:  # or weights may have come after the last step
            self._shared.mention_if_idle()

    def _advance(self) -> RoundNews | None:
        if (order := self._connection.advance()) is None:
            self._patience.check()
        return self._news(order)

    def _news(self, order: Train | None) -> RoundNews | None:
        if order is None:
            return None
        seed = self._connection.seed(order)
        return RoundNews(order.round, seed, order.finished, order.participants)

    def _read_local(self) -> bytes | None:
        with suppress(FileNotFoundError):  # pruned, since the swarm has gone on
            if path := self._connection.local:
                return Path(path).read_bytes()
        return None
