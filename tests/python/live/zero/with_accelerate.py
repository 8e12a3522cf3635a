"""Accelerate with DeepSpeed. The first argument is ZeRO's stage."""

import sys

import torch
from accelerate import Accelerator, DeepSpeedPlugin
from torch.utils.data import DataLoader

accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(zero_stage=int(sys.argv[1]), gradient_accumulation_steps=1))
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 4))
loader = DataLoader(torch.randn(96, 4), 4, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
for _ in range(60):
    for batch in loader:
        accelerator.backward((model(batch) - batch).square().mean())
        optimizer.step()
        optimizer.zero_grad()
model.eval()
with torch.no_grad():
    errors = [accelerator.gather_for_metrics((model(batch) - batch).square()) for batch in loader]
accelerator.print(f"error {torch.cat(errors).mean():.5f}")
