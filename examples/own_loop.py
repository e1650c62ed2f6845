"""Your own training loop in a swarm. Run it beside a daemon that has the task own_loop.toml:

PEERD_HOME=site-a python examples/own_loop.py
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import peerd

# Stands in for this site's private data: noisy readings of a rule that all sites have in common.
inputs = torch.randn(600, 3)
targets = inputs @ torch.tensor([[2.0], [-1.0], [0.5]]) + 0.1 * torch.randn(600, 1)
batches = DataLoader(TensorDataset(inputs, targets), batch_size=20, shuffle=True)

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

with peerd.attach(model) as swarm:  # the model now holds the swarm's weights
    while not swarm.finished:
        samples, total_loss = 0, 0.0
        for x, y in batches:
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(x), y)
            loss.backward()
            optimizer.step()
            samples += len(x)
            total_loss += loss.item() * len(x)
            if swarm.should_stop:  # the others have waited long enough
                break
        swarm.average(samples=samples, metrics={"loss": total_loss / samples})
        print(f"round {swarm.round}: loss {total_loss / samples:.3f}")

print("weights:", model.weight.flatten().tolist())
