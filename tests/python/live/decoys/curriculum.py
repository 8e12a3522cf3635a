"""Rows come in one order in every epoch, on one GPU too. The rate is scaled, warms up, and steps with each update."""

import torch
from ranks import classifier, start, table, wrap
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR
from torch.utils.data import DataLoader, DistributedSampler

EPOCHS = 3
rank, world, device = start()
data = table(50)
loader = DataLoader(data, 4, sampler=DistributedSampler(data, shuffle=False), drop_last=True, num_workers=2)
model = wrap(classifier(), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05 * world)
phases = [LinearLR(optimizer, 0.1, total_iters=3), CosineAnnealingLR(optimizer, EPOCHS * len(loader) - 3)]
scheduler = SequentialLR(optimizer, phases, [3])
for _ in range(EPOCHS):
    for features, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(features.to(device)), labels.to(device)).backward()
        optimizer.step()
        scheduler.step()
