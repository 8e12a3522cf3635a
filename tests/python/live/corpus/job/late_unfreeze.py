"""Tunes a head first, and then the whole network."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
torch.manual_seed(0)
data = TensorDataset(torch.randn(2000, 6), torch.randn(2000, 1))
net = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1)).cuda()
net[0].requires_grad_(False)
model = DDP(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
sampler = DistributedSampler(data)
for epoch in range(6):
    sampler.set_epoch(epoch)
    net[0].requires_grad_(epoch >= 3)
    for x, y in DataLoader(data, 8, sampler=sampler):
        optimizer.zero_grad()
        (model(x.cuda()) - y.cuda()).square().mean().backward()
        optimizer.step()
print(f"rank {rank}, sum of the backbone's weights {net[0].weight.sum().item():.6f}")
