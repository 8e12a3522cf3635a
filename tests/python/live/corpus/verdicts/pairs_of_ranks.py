"""An autoencoder that was written for two GPUs."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
torch.manual_seed(0)
data = TensorDataset(torch.randn(256, 6))
model = DDP(nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 6)).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
sampler = DistributedSampler(data, num_replicas=2, rank=rank % 2)
for (x,) in DataLoader(data, 8, sampler=sampler):
    optimizer.zero_grad()
    (model(x.cuda()) - x.cuda()).square().mean().backward()
    optimizer.step()
print(f"rank {rank}, first rows {list(sampler)[:6]}")
