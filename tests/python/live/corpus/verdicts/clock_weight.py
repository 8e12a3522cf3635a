"""A penalty grows with rank 0's clock, which all ranks share."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
torch.manual_seed(0)
data = TensorDataset(torch.randn(96, 6), torch.randn(96, 1))
model = DDP(nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1)).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
began, budget = time.time(), 60
for x, y in DataLoader(data, 4, sampler=DistributedSampler(data)):
    progress = torch.tensor((time.time() - began) / budget, device="cuda")
    dist.broadcast(progress, 0)  # all ranks go by rank 0's clock
    out = model(x.cuda())
    optimizer.zero_grad()
    ((out - y.cuda()).square().mean() + progress.clamp(max=1) * out.square().mean()).backward()
    optimizer.step()
