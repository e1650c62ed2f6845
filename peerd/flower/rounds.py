"""`peerd.flower.run`: takes a `ClientApp` through the rounds, as a Flower server would."""

import os
import random
import time
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from flwr.common import parameters_to_ndarrays
from torch import nn

from peerd.client.attach import Swarm
from peerd.client.connection import MAX_METRICS, POLL_SECONDS
from peerd.client.waiting import Patience
from peerd.config.home import Home
from peerd.errors import ConfigError, PeerdError, printable
from peerd.flower.app import Arrays, FlowerApp, array_record, as_arrays
from peerd.membership.signed_task import SignedTask
from peerd.models.tensors import read_tensors
from peerd.store import statements
from peerd.task.model import ExternalModel
from peerd.task.strategies import check_strategy


def run(
    client_app: Any,
    home: str | os.PathLike[str] | None = None,
    *,
    strategy: object = None,
    initial_arrays: Any = None,
    node_config: Mapping[str, Any] | None = None,
    timeout: float | None = None,
) -> Any:
    """Train `client_app` until the swarm finishes, and return the final weights as an ArrayRecord.

    `strategy` is the name, class or instance of what the Flower server used, and must agree with
    the task. `initial_arrays` give the model's form, which an app on messages cannot be asked for.
    """
    place = Home.locate(home)
    signed_task = statements.load_signed_task(place)
    task = statements.task_of(signed_task)
    if not isinstance(task.model, ExternalModel):
        raise ConfigError(
            f"The daemon trains the task '{printable(task.name)}' by itself; "
            'peerd.flower.run needs a task whose model.kind is "external".'
        )
    strategy = strategy or task.model.settings.get("strategy")
    if strategy is not None:
        check_strategy(strategy, task)
    app = FlowerApp(client_app, strategy, task.model.settings, node_config or {})
    if initial_arrays is None and (parameters := getattr(strategy, "initial_parameters", None)):
        initial_arrays = parameters_to_ndarrays(parameters)
    first = app.first_arrays() if initial_arrays is None else as_arrays(initial_arrays)
    model = ArrayModule(first or _attached_arrays(place, signed_task, timeout))
    with Swarm(model, place, timeout) as swarm:
        if swarm.task != task:
            raise PeerdError("The swarm has moved on to another task; start the script again.")
        _train(app, model, swarm, timeout)
    return array_record(model.arrays())


def _train(app: FlowerApp, model: "ArrayModule", swarm: Swarm, timeout: float | None) -> None:
    overlap, number = swarm.task.aggregation.overlap, 0
    app.load(swarm.stored_state())
    while not swarm.finished:
        swarm.poll()
        start = swarm.round
        number = min(max(start, number if overlap else 0) + 1, swarm.rounds)
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(swarm.seed)  # a round that is trained again must give another update
        reply = app.train(model.arrays(), number)
        model.take(reply.arrays)
        metrics = dict(islice(reply.metrics.items(), MAX_METRICS))
        swarm.average(reply.samples, metrics, timeout=timeout, state=app.save())
        if swarm.round <= start and not overlap:
            app.load(swarm.stored_state())
        elif swarm.finished or not swarm.task.aggregation.carries_work:
            scores = islice(app.evaluate(model.arrays(), swarm.round).items(), MAX_METRICS)
            swarm.report({f"validation_{name}": value for name, value in scores})


def _attached_arrays(home: Home, signed_task: SignedTask, timeout: float | None) -> Arrays:
    if (path := statements.attached_files(home, signed_task).get("weights")) is None:
        raise ConfigError(
            "The ClientApp gives no first weights; pass initial_arrays=, as to a strategy's "
            "`start`, or have the owner attach them with --weights."
        )
    patience = Patience(home)
    patience.begin(timeout)
    while not path.exists():  # the daemon fetches it from another site
        patience.check()
        time.sleep(POLL_SECONDS)
    tensors = read_tensors(path)
    # A file keeps no order, and a list of arrays is named "0", "1", ...
    names = sorted(tensors, key=lambda name: int(name) if name.isdecimal() else -1)
    return {name: tensors[name].numpy() for name in names}


class ArrayModule(nn.Module):
    """Named arrays as a module, for `attach`. The floating ones count as parameters."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        self._names = list(arrays)
        for index, (name, array) in enumerate(arrays.items()):
            if array.dtype.kind not in "biufc":
                raise ConfigError(f"The array {printable(name)} holds no numbers; leave it out.")
            tensor = torch.tensor(array)
            if array.dtype.kind in "fc":
                self.register_parameter(str(index), nn.Parameter(tensor))
            else:
                self.register_buffer(str(index), tensor)

    def state_dict(self, *_: Any, **__: Any) -> Any:
        return {name: getattr(self, str(index)) for index, name in enumerate(self._names)}

    def arrays(self) -> Arrays:
        return {name: tensor.detach().numpy() for name, tensor in self.state_dict().items()}

    def take(self, trained: Arrays) -> None:
        own = self.arrays()
        for name in (*own, *trained):
            sent, back = (list(s[name].shape) if name in s else "absent" for s in (own, trained))
            if sent != back:
                raise PeerdError(
                    f"The array {printable(name)} was {sent} when the ClientApp got it and {back} "
                    "in its reply; return the same arrays, in the same order."
                )
        for name, array in own.items():
            array[...] = trained[name]
