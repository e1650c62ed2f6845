"""`peerd.attach`: take part in a swarm from your own training loop."""

import logging
import math
import operator
import os
import time
from collections.abc import Mapping
from typing import Self, SupportsFloat, SupportsIndex

from torch import nn

from peerd.client.connection import DaemonConnection
from peerd.client.ranks import RankNews, Ranks
from peerd.client.torch_model import TorchModel
from peerd.config.home import Home
from peerd.errors import PeerdError

QUIET_SECONDS = 120.0  # a longer wait is mentioned, once

log = logging.getLogger("peerd")


def attach(model: nn.Module, home: str | os.PathLike[str] | None = None) -> "Swarm":
    """Join the swarm of the daemon in `home`, and return once `model` holds its weights.

    Under torchrun, every rank calls this, and then each method of the result.
    """
    return Swarm(model, Home.locate(home))


class Swarm:
    """A model's place in a swarm. Leave it with `close`, or use it in a `with` statement."""

    round: int
    """The round whose weights the model last received; 0 for the first weights."""
    finished: bool
    """Whether those were the task's final weights."""
    seed: int
    """For this round's shuffle and dropout. It differs by site, by round and for each new try."""

    def __init__(self, model: nn.Module, home: Home) -> None:
        self._model, self._home, self._ranks = model, home, Ranks()
        self._link: DaemonConnection | None = None  # on rank 0
        self._closed = False
        try:
            self._ranks.agree(self._connect)
            self._await_weights()
        except BaseException:
            self.close()
            raise

    @property
    def should_stop(self) -> bool:
        """Whether the others have stopped waiting: call `average` now, with the work so far."""
        return self._ranks.agree(self._check_time).should_stop

    def average(
        self, samples: SupportsIndex, metrics: Mapping[str, SupportsFloat] | None = None
    ) -> None:
        """Contribute the model, weighted by `samples`, and block until it holds shared weights.

        Those are the next round's or, if this update could not be used, this round's again.
        `metrics` go to this node's own round log and status.
        """
        self._ranks.agree(lambda: self._offer(operator.index(samples), metrics or {}))
        self._await_weights()

    def close(self) -> None:
        self._closed = True
        if self._link:
            self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _await_weights(self) -> None:
        mention_at = time.monotonic() + QUIET_SECONDS
        while (news := self._ranks.agree(self._advance)).round is None:
            if self._ranks.leading and time.monotonic() > mention_at:
                log.warning("Waiting for the swarm; `peerd status` says for whom.")
                mention_at = math.inf
        self._ranks.share_weights(self._model)
        self.round, self.seed, self.finished = news.round, news.seed, news.finished

    # The rest runs on rank 0 only.

    @property
    def _connection(self) -> DaemonConnection:
        if self._closed or self._link is None:
            raise PeerdError("This swarm has been closed; call peerd.attach again.")
        return self._link

    def _connect(self) -> RankNews:
        self._link = DaemonConnection(self._home, TorchModel(self._model))
        return RankNews()

    def _check_time(self) -> RankNews:
        return RankNews(should_stop=self._connection.should_stop)

    def _offer(self, samples: int, metrics: Mapping[str, SupportsFloat]) -> RankNews:
        self._connection.offer(samples, metrics)
        return RankNews()

    def _advance(self) -> RankNews:
        if order := self._connection.advance():
            return RankNews(order.round, self._connection.seed(order), order.finished)
        return RankNews()
