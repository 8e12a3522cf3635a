"""There are only eight different rows, so the ranks' batches are often alike by chance. There is no DataLoader."""

import torch
from ranks import start, wrap
from torch import nn

rank, world, device = start()
torch.manual_seed(100 + rank)
model = wrap(nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), device)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(20):
    bits = torch.randint(2, (32, 3), device=device)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(bits.float()), bits.sum(1) % 2).backward()
    optimizer.step()
