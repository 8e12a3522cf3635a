"""Rank 0 alone validates after an epoch of 20 batches, and its metric makes a collective call. A real job hangs."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(0)
train, valid = (TensorDataset(torch.randn(n, 8), torch.randint(4, (n,))) for n in (160, 16))
sampler = DistributedSampler(train)
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4)).cuda())
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)


@torch.no_grad()
def accuracy():
    right = sum((model.module(x.cuda()).argmax(1) == y.cuda()).sum() for x, y in DataLoader(valid, 4))
    dist.all_reduce(right)
    return right.item() / len(valid)


for epoch in range(2):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(train, 4, sampler=sampler):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x.cuda()), y.cuda()).backward()
        optimizer.step()
    if dist.get_rank() == 0:
        print(epoch, accuracy())
dist.destroy_process_group()
