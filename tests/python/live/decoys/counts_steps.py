"""The ranks' epochs have different lengths, and that is harmless, since the loop counts steps and not epochs."""

import itertools

import torch
from ranks import classifier, start, table, wrap
from torch.utils.data import DataLoader

rank, world, device = start()
loader = DataLoader(table(20 + 4 * rank, seed=rank), 4, shuffle=True)
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for features, labels in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), 150):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(features.to(device)), labels.to(device)).backward()
    optimizer.step()
