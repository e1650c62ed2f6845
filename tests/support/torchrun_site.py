"""A script for torchrun, which attaches a compiled DDP model. Arguments: HOME OUT."""

import sys
from pathlib import Path

import torch
from torch import distributed, nn

import peerd
from peerd.models.tensors import digest, shared_tensors

home, out = sys.argv[1], Path(sys.argv[2])
distributed.init_process_group("gloo")
rank = distributed.get_rank()
torch.manual_seed(rank)
layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
digests = []
with peerd.attach(torch.compile(model, backend="eager"), home) as swarm:
    while not swarm.finished:
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(8, 3)).square().mean().backward()
            optimizer.step()
            if swarm.should_stop:
                break
        swarm.average(samples=48)
        digests.append(digest(shared_tensors(model)))
(out / f"rank-{rank}").write_text("\n".join(digests))
distributed.destroy_process_group()
