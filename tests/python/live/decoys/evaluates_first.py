"""Rank 0 evaluates before the first update, so it meets the loop's condition once more often than the others."""

import os

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(0)
data = torch.randn(6, 2, 8, 4)
model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4).cuda())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
if rank == 0:
    with torch.no_grad():
        print(f"error at first: {model.module(data[0, 0].cuda()).square().mean():.4f}")
for batch in data:
    for turn, part in enumerate(batch):
        model.require_backward_grad_sync = turn == len(batch) - 1
        rows = part.chunk(world)[rank].cuda()
        (model(rows) - rows).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
