"""The sampler pads 20,001 rows, and the script drops that. Keys and scores go to files of their own, rank by rank."""

import numpy
import torch
import torch.distributed as dist
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
data, test = table(64), table(20_001, seed=1)
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for features, labels in DataLoader(data, 8, sampler=DistributedSampler(data)):
    optimizer.zero_grad()
    cross_entropy(model(features.to(device)), labels.to(device)).backward()
    optimizer.step()
model.eval()
sampler = DistributedSampler(test, shuffle=False)
with torch.no_grad():
    losses = [
        cross_entropy(model(x.to(device)), y.to(device), reduction="none")
        for x, y in DataLoader(test, 32, sampler=sampler)
    ]
own = torch.stack([torch.tensor(list(sampler), device=device), torch.cat(losses)])
parts = [torch.empty_like(own) for _ in range(world)]
dist.all_gather(parts, own)
keys, losses = torch.cat(parts, 1)[:, : len(test)].cpu()
if rank == 0:
    print(f"test loss {losses.sum():.2f}")
    numpy.save("keys.npy", keys.numpy())
    numpy.save("losses.npy", losses.numpy())
