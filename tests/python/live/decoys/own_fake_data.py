"""Each rank makes up data of its own, and a sampler takes a share of it. No row comes twice."""

import torch
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
data = table(128, seed=rank)
loader = DataLoader(data, 8, sampler=DistributedSampler(data))
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for features, labels in loader:
    optimizer.zero_grad()
    cross_entropy(model(features.to(device)), labels.to(device)).backward()
    optimizer.step()
