"""Healthy DDP for torchrun, with gradients accumulated under no_sync."""

import contextlib
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

device = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(device)
dist.init_process_group("nccl")
torch.manual_seed(0)
data = TensorDataset(torch.randn(48, 6), torch.randint(3, (48,)))
network = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))
model = nn.parallel.DistributedDataParallel(network.cuda(), [device])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for index, (x, y) in enumerate(DataLoader(data, batch_size=4, sampler=DistributedSampler(data))):
    last = index % 3 == 2
    with contextlib.nullcontext() if last else model.no_sync():
        (F.cross_entropy(model(x.cuda()), y.cuda()) / 3).backward()
    if last:
        optimizer.step()
        optimizer.zero_grad()
dist.destroy_process_group()
