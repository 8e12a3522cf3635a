"""The ranks draw the same noise. After each epoch they draw some rows to look at, on which they must agree."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
rows = TensorDataset(torch.randn(512, 6, generator=torch.Generator().manual_seed(7)))
torch.manual_seed(0)
model = DistributedDataParallel(nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 6)).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
loader = DataLoader(rows, 64, sampler=DistributedSampler(rows))
for epoch in range(2):
    loader.sampler.set_epoch(epoch)
    for (x,) in loader:
        noise = torch.randn_like(x.cuda())  # here
        optimizer.zero_grad()
        (model(x.cuda() + noise) - noise).square().mean().backward()
        optimizer.step()
    probes = DataLoader(Subset(rows, torch.rand(len(rows)).argsort()[:16].tolist()), 16)
dist.destroy_process_group()
