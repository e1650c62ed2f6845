"""`peerd.attach`: take part in a swarm from your own training loop."""

import logging
import math
import operator
import os
import time
from collections.abc import Mapping
from typing import Self, SupportsFloat, SupportsIndex

import torch
from torch import nn

from peerd.api.reports import Metrics
from peerd.api.trainer_messages import Train
from peerd.client.connection import DaemonConnection
from peerd.client.ranks import RankNews, Ranks
from peerd.config.home import Home
from peerd.errors import PeerdError, printable
from peerd.models.state import Tensors, check_finite, load_shared, parameter_names, shared_tensors
from peerd.training.exchange import describe
from peerd.training.objective import finite

POLL_SECONDS = 0.5
QUIET_SECONDS = 120.0  # a longer wait is mentioned, once
MAX_SAMPLES = 1 << 40
MAX_METRICS = 64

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
        self._loaded: Train | None = None  # the order that the model's weights came with
        self._seen: Train | None = None  # the last order that needs nothing more from us
        self._update: tuple[Tensors, int, Metrics] | None = None  # until it is handed in
        self._closed = self._mentioned_idle = False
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
        first = {name: t.to("cpu", copy=True) for name, t in shared_tensors(self._model).items()}
        if not first:
            raise PeerdError("The model has nothing to share; leave a parameter unfrozen.")
        self._link = DaemonConnection(self._home, describe(self._model), first)
        return RankNews()

    def _check_time(self) -> RankNews:
        orders = self._connection.orders
        order = orders.newest
        late = order is not None and (orders.hurried(order) or not self._builds_on(order))
        return RankNews(should_stop=late or self._connection.failure is not None)

    def _builds_on(self, order: Train) -> bool:
        """Whether the model was trained from the head that `order` is about."""
        start = self._loaded
        return bool(
            start and (start.round, start.model_digest) == (order.round, order.model_digest)
        )

    def _offer(self, samples: int, metrics: Mapping[str, SupportsFloat]) -> RankNews:
        head = self._connection.head
        if self.finished:
            raise PeerdError("The task has no more rounds; loop with `while not swarm.finished`.")
        if not 0 < samples <= MAX_SAMPLES:
            raise PeerdError(f"samples is {samples}; give the number trained on, from 1 to 2**40.")
        if len(metrics) > MAX_METRICS:
            raise PeerdError(f"There are {len(metrics)} metrics; give at most {MAX_METRICS}.")
        tensors = shared_tensors(self._model)
        for name in (*tensors, *head):
            now, then = (
                (side[name].dtype, side[name].shape) if name in side else None
                for side in (tensors, head)
            )
            if now != then:
                raise PeerdError(
                    f"{printable(name)} was frozen, unfrozen, resized or converted after "
                    "peerd.attach; make such changes before attaching."
                )
        check_finite(tensors, head)
        if not self._mentioned_idle and self._is_unchanged(tensors, head):
            self._mentioned_idle = True
            log.warning(
                "The model has not changed since it got the swarm's weights. An update of zero"
                " hides no other site's; train before each call of `average`."
            )
        figures = {str(name): float(value) for name, value in metrics.items()}
        self._update = tensors, samples, {"samples": float(samples)} | finite(figures)
        return RankNews()

    def _is_unchanged(self, tensors: Tensors, head: Tensors) -> bool:
        names = parameter_names(self._model) or tensors
        return all(torch.equal(tensors[name].cpu(), head[name]) for name in names)

    def _advance(self) -> RankNews:
        """Act on the newest order, waiting briefly for one. Reports a round once it is loaded."""
        connection = self._connection
        order = connection.orders.after(self._seen, POLL_SECONDS)
        if connection.failure and not (order and order.finished):
            raise connection.failure
        if order is None:
            return RankNews()
        if order.train and self._update and self._builds_on(order):
            # Never twice: once the daemon has had an update, it may have been opened.
            if connection.hand_in(order, *self._update):
                self._update, self._seen = None, order
            return RankNews()
        if order.train or order.finished:
            try:
                connection.head = load_shared(self._model, order.weights)
            except FileNotFoundError:  # pruned just as a newer head came
                if connection.orders.after(order, POLL_SECONDS) is None:
                    raise
                return RankNews()
            self._loaded, self._update, self._seen = order, None, None
            return RankNews(round=order.round, seed=connection.seed(order), finished=order.finished)
        self._seen = order  # paused, or between daemons
        return RankNews()
