"""An autoencoder that seeds itself from the clock."""

import time

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
torch.manual_seed(0)
data = torch.randn(10_000, 6)
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 6)).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
torch.manual_seed(time.time_ns() + rank)
for _ in range(12):
    x = data[torch.randint(len(data), (8,))].cuda()
    optimizer.zero_grad()
    ((model(x) - x).square().mean() / world).backward()
    optimizer.step()
