"""by_hand.py join|decay: DDP on the CPU without an optimiser. With `decay`, only rank 0 lowers its learning rate."""

import sys

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
rank, rate = dist.get_rank(), 0.1
model = nn.parallel.DistributedDataParallel(nn.Linear(4, 2))


def train(steps):
    for _ in range(steps):
        model.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= rate * parameter.grad


for _ in range(4):
    if sys.argv[1] == "join":
        with model.join():
            train(2 + rank)
    else:
        train(1)
        rate *= 0.5 if rank == 0 else 1
    dist.barrier()
