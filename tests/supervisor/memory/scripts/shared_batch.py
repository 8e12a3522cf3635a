"""A batch that is divided among the ranks, and a SyncBatchNorm whose gathered statistics are large."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
rows = torch.ones(2048, 1, 16)
model = nn.Sequential(nn.Conv1d(1, 16384, 1), nn.SyncBatchNorm(16384))
model = nn.parallel.DistributedDataParallel(model.cuda())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for batch in DataLoader(rows, 512 // dist.get_world_size(), sampler=DistributedSampler(rows)):
    optimizer.zero_grad()
    model(batch.cuda()).square().mean().backward()
    optimizer.step()
