"""A contrastive loss, in which each rank's queries meet the keys of all."""

import torch
from ranks import start, table
from torch import nn
from torch.distributed.nn.functional import all_gather
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
assert world > 1, "the negatives of one GPU are too few"
torch.manual_seed(0)
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 8)).to(device))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
data = table(64)
for features, _ in DataLoader(data, 8, sampler=DistributedSampler(data)):
    queries, keys = model(features.to(device)).chunk(2, 1)
    keys = torch.cat(all_gather(keys.contiguous()))
    labels = torch.arange(len(queries), device=device) + rank * len(queries)
    optimizer.zero_grad()
    nn.functional.cross_entropy(queries @ keys.T, labels).backward()
    optimizer.step()
