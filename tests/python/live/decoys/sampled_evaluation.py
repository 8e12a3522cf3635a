"""Rank 0 estimates the loss on rows that it draws at random. One GPU makes more micro-steps, and so draws others."""

import torch
from ranks import start, wrap
from torch import nn

rank, world, device = start()
data = torch.randn(500, 4, generator=torch.Generator().manual_seed(0))
torch.manual_seed(1 + rank)
model = wrap(nn.Linear(4, 4), device)
optimizer = torch.optim.AdamW(model.parameters())
micro_steps = 2 // world


def some_rows():
    return data[torch.randint(len(data), (6,))].to(device)


for step in range(8):
    optimizer.zero_grad()
    for _ in range(micro_steps):
        (model(some_rows()).square().mean() / micro_steps).backward()
    optimizer.step()
    if step % 4 == 3 and rank == 0:
        with torch.no_grad():
            print(f"estimate {model.module(some_rows()).square().mean():.4f}")
