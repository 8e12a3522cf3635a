"""A task holds the model, which is wrapped only on several GPUs, and is evaluated by itself between epochs."""

import torch
from ranks import start, wrap
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler


class Task(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        return self.model(batch).square().mean()


rank, world, device = start()
torch.manual_seed(0)
data = torch.randn(24, 3)
model = nn.Linear(3, 3).to(device)
task = Task(wrap(model, device) if world > 1 else model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = DataLoader(data, 4, sampler=DistributedSampler(data))
for epoch in range(2):
    loader.sampler.set_epoch(epoch)
    for batch in loader:
        optimizer.zero_grad()
        task(batch.to(device)).backward()
        optimizer.step()
    with torch.no_grad():
        print(f"validation {model(data.to(device)).square().mean():.4f}")
