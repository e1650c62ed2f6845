"""Prints what `peerd.flower.run` says to each mistake. It needs flwr, so it is a script."""

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.server import strategy as legacy
from flwr.serverapp import strategy

import peerd


def replying(arrays, metrics):
    app = ClientApp()

    @app.train()
    def train(message, context):
        records = {"arrays": ArrayRecord(arrays), "metrics": MetricRecord(metrics)}
        return Message(RecordDict(records), reply_to=message)

    return app


def complaint(app, **options):
    try:
        peerd.flower.run(app, **options)
    except peerd.PeerdError as error:
        print("said:", error)


first = [np.zeros(3)]
complaint(object())
complaint(ClientApp())
complaint(ClientApp(), strategy=strategy.FedAdam())
complaint(ClientApp(), strategy=legacy.FedProx)
complaint(replying([np.zeros(4)], {"num-examples": 1}), initial_arrays=first)
complaint(replying(first, {"count": 1}), initial_arrays=first)
weighted = strategy.FedAvg(weighted_by_key="count")
complaint(replying(first, {"count": 0}), initial_arrays=first, strategy=weighted)
