"""A Flower client on messages in a swarm. Without the two marked lines it is a plain ClientApp.

It has the model of with_flower.py, so sites with either script can train together.

PEERD_HOME=site-b python examples/with_flower_messages.py
"""

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

import peerd  # swarm

# Stands in for this site's private data: noisy readings of a rule that all sites have in common.
inputs = np.random.randn(100, 3)
targets = inputs @ [2.0, -1.0, 0.5] + 0.1 * np.random.randn(100)

app = ClientApp()


@app.train()
def train(message, context):
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    schedule = context.state.setdefault("schedule", MetricRecord({"steps": 0}))  # outlives a crash
    for batch in np.random.permutation(len(inputs)).reshape(-1, 10):
        rate = context.run_config["learning_rate"] * 0.99 ** schedule["steps"]
        errors = inputs[batch] @ weights - targets[batch]
        weights -= rate * 2 * errors @ inputs[batch] / len(batch)
        schedule["steps"] += 1
    metrics = MetricRecord({"num-examples": len(inputs), "steps": schedule["steps"]})
    reply = RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics})
    return Message(reply, reply_to=message)


peerd.flower.run(app, initial_arrays=[np.zeros(3)])  # swarm
