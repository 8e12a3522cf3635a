"""One seed on all ranks, rightly: a scale for the step, and noise for the global batch, of which each takes a part."""

import random

import torch
from ranks import start, wrap
from torch import nn

rank, world, device = start()
torch.manual_seed(0)
random.seed(0)
data = torch.randn(64, 6)
model = wrap(nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 6)), device)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(2):
    for rows in torch.randperm(len(data)).split(8):
        scale = random.choice([0.5, 1.0, 2.0])
        clean = data[rows].chunk(world)[rank].to(device)
        noise = torch.randn(len(rows), 6).chunk(world)[rank].to(device)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(clean + scale * noise), noise).backward()
        optimizer.step()
