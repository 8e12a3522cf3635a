"""A summed loss that is divided by the length and then by the script's own batch size, which makes it a mean."""

import torch
from ranks import start, wrap
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

rank, world, device = start()
torch.manual_seed(0)
data = torch.randn(96, 3)
model = wrap(nn.Linear(3, 3), device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in DataLoader(data, 8, sampler=DistributedSampler(data)):
    optimizer.zero_grad()
    (model(batch.to(device)).square().sum() / 3 / 8).backward()
    optimizer.step()
