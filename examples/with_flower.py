"""A Flower client on NumPyClient in a swarm. Without the two marked lines it is a plain ClientApp.

PEERD_HOME=site-a python examples/with_flower.py
"""

import numpy as np
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp

import peerd  # swarm

# Stands in for this site's private data: noisy readings of a rule that all sites have in common.
inputs = np.random.randn(200, 3)
targets = inputs @ [2.0, -1.0, 0.5] + 0.1 * np.random.randn(200)


class Regression(NumPyClient):
    def get_parameters(self, config):
        return [np.zeros(3)]

    def fit(self, parameters, config):
        (weights,) = parameters
        for batch in np.random.permutation(len(inputs)).reshape(-1, 10):
            errors = inputs[batch] @ weights - targets[batch]
            weights -= config["learning_rate"] * 2 * errors @ inputs[batch] / len(batch)
        return [weights], len(inputs), {"loss": float(np.mean(errors**2))}

    def evaluate(self, parameters, config):
        return float(np.mean((inputs @ parameters[0] - targets) ** 2)), len(inputs), {}


app = ClientApp(client_fn=lambda context: Regression().to_client())

print("weights:", peerd.flower.run(app).to_numpy_ndarrays()[0].tolist())  # swarm
