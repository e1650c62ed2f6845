"""A site of several processes that shard one model with FSDP2, as one member of a swarm.

PEERD_HOME=site-a torchrun --nproc-per-node=2 examples/with_fsdp.py
"""

import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard

import peerd

distributed.init_process_group()
torch.manual_seed(0)  # a frozen layer must be the same at every site
model = nn.Sequential(nn.Linear(3, 15).requires_grad_(False), nn.Linear(15, 5), nn.Linear(5, 1))
for layer in model:
    fully_shard(layer)
fully_shard(model)
device = model[0].weight.device

# Stands in for this rank's part of the site's private data.
torch.seed()
inputs = torch.randn(200, 3, device=device)
targets = inputs @ torch.tensor([[2.0], [-1.0], [0.5]], device=device)

with peerd.attach(model) as swarm:  # on every rank
    optimizer = torch.optim.SGD(model.parameters(), lr=swarm.settings["learning_rate"])
    while not swarm.finished:
        torch.manual_seed(swarm.seed)
        for batch in torch.randperm(len(inputs)).split(20):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(inputs[batch]), targets[batch])
            loss.backward()
            optimizer.step()
        swarm.average(len(inputs) * distributed.get_world_size(), {"loss": loss.item()})

with torch.no_grad():
    print("rule:", model(torch.eye(3, device=device)).flatten().tolist())
distributed.destroy_process_group()
