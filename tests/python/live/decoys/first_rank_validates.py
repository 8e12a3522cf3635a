"""Rank 0 alone validates on the whole set, prints a time beside the result, and tells the others when to stop."""

import time

import torch
import torch.distributed as dist
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
data = table(32)
sampler = DistributedSampler(data)
loader, held_out = DataLoader(data, 4, sampler=sampler), DataLoader(table(11, seed=1), 4)
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(9):
    began = time.time()
    sampler.set_epoch(epoch)
    model.train()
    for features, labels in loader:
        loss = cross_entropy(model(features.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    stop = torch.zeros(1, device=device)
    if rank == 0:
        model.eval()
        with torch.no_grad():
            total = sum(cross_entropy(model.module(x.to(device)), y.to(device), reduction="sum") for x, y in held_out)
        print(f"epoch {epoch} train {loss:.4f} validation {total / 11:.4f} in {time.time() - began:.3f} s")
        stop += epoch == 2
    dist.broadcast(stop, 0)
    if stop:
        break
dist.barrier()
