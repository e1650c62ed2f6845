"""A rank of the model in examples/with_fsdp.py, which prints the whole tensors that it holds."""

import gc

import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

import peerd


def model_of_example():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 15).requires_grad_(False), nn.Linear(15, 5), nn.Linear(5, 1))


def whole_matrices():
    gc.collect()
    tensors = [t for t in gc.get_objects() if type(t) in (torch.Tensor, nn.Parameter)]
    shapes = {tuple(tensor.shape) for tensor in tensors if tensor.untyped_storage().nbytes()}
    return sorted(shapes & {(15, 3), (5, 15)})


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    model = model_of_example()
    fully_shard(model[1])
    fully_shard(model)
    assert isinstance(model[0].weight, DTensor)
    with peerd.attach(model) as swarm:
        while not swarm.finished:
            with torch.no_grad():
                for shard in model[1].parameters():
                    shard.add_(1.0)
                model(torch.ones(1, 3))  # leaves the root's tensors unsharded
            swarm.average(2)
            print("holds:", whole_matrices(), flush=True)
            with torch.no_grad():
                print("gives:", model(torch.ones(1, 3)).item(), flush=True)
