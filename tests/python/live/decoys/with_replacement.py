"""Each rank draws class-balanced rows with replacement, so shares overlap and rows are missed, as on one GPU."""

import torch
from ranks import classifier, start, table, wrap
from torch.utils.data import DataLoader, WeightedRandomSampler

rank, world, device = start()
data = table(48)
labels = data.tensors[1]
generator = torch.Generator().manual_seed(rank)
sampler = WeightedRandomSampler(1 / labels.bincount()[labels], len(data) // world, generator=generator)
loader = DataLoader(data, 4, sampler=sampler)
model = wrap(classifier(), device)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(3):
    for features, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(features.to(device)), labels.to(device)).backward()
        optimizer.step()
