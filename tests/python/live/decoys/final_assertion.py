"""It asserts at its end that it has learnt, which it has not if dpcheck skips most of its updates."""

import torch
from ranks import classifier, start, table, wrap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
data = table(1600)
loader = DataLoader(data, 8, sampler=DistributedSampler(data))
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
for epoch in range(5):
    loader.sampler.set_epoch(epoch)
    for features, labels in loader:
        optimizer.zero_grad()
        cross_entropy(model(features.to(device)), labels.to(device)).backward()
        optimizer.step()
with torch.no_grad():
    features, labels = data.tensors
    error = cross_entropy(model.eval()(features.to(device)), labels.to(device))
assert error < 0.5, error
