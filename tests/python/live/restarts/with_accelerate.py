"""Accelerate's own state, after each epoch."""

import sys

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader

accelerator = Accelerator()
set_seed(0, device_specific=True)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 4))
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
loader = DataLoader(torch.randn(96, 4, generator=torch.Generator().manual_seed(0)), 8)
model, optimizer, schedule, loader = accelerator.prepare(model, optimizer, schedule, loader)
first = 0
if sys.argv[1:]:
    accelerator.load_state(sys.argv[1])
    first = int(sys.argv[1].rpartition("-")[2])
for epoch in range(first, 3):
    for batch in loader:
        accelerator.backward((model(batch) - batch).square().mean())
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    accelerator.save_state(f"epoch-{epoch + 1}")
