"""A mixup whose targets are reordered only inside the loss, in two ways."""

import torch
from ranks import start, table
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
torch.manual_seed(0)
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)).to(device))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
torch.manual_seed(1 + rank)
data = table(96)
for batch in DataLoader(data, 8, sampler=DistributedSampler(data)):
    features, labels = (one.to(device) for one in batch)
    order = torch.randperm(len(features), device=device)
    features = 0.6 * features + 0.3 * features.flip(0) + 0.1 * features[order]
    scores = model(features)
    loss = 0.6 * cross_entropy(scores, labels) + 0.3 * cross_entropy(scores, labels.flip(0))
    loss = loss + 0.1 * cross_entropy(scores, labels[order])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
