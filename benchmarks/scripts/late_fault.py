"""A small plain loop whose loss gains a sum over the rank's rows at update 5,000."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
data = TensorDataset(torch.randn(16_000, 6), torch.randn(16_000, 1))
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1)).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
sampler = DistributedSampler(data)
step = 0
for epoch in range(6):
    sampler.set_epoch(epoch)
    for features, targets in DataLoader(data, 8, sampler=sampler):
        scores = model(features.cuda())
        loss = (scores - targets.cuda()).square().mean()
        if step >= 5000:
            loss = loss + scores.abs().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
