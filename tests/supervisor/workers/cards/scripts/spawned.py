"""Starts a rank for each GPU that it sees, and names each rank's GPU by its number."""

import os

import torch
import torch.distributed as dist
from torch import nn


def train(rank, world):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{os.getcwd()}/meeting", rank=rank, world_size=world)
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 2).to(rank), device_ids=[rank])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.randn(3, 8, 4, generator=torch.Generator().manual_seed(0)):
        optimizer.zero_grad()
        (model(batch.chunk(world)[rank].cuda(rank)) - torch.ones(2, device=f"cuda:{rank}")).square().mean().backward()
        optimizer.step()
    dist.barrier(device_ids=[rank])


if __name__ == "__main__":
    print("gpus:", torch.cuda.device_count())
    torch.multiprocessing.spawn(train, (torch.cuda.device_count(),), torch.cuda.device_count())
