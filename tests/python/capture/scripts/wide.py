"""wide.py ROWS: each row takes 64 KiB inside the model, and next to nothing once it is gathered."""

import sys

import torch
from torch import nn

model = nn.DataParallel(nn.Sequential(nn.Linear(4, 16384), nn.Tanh(), nn.Linear(16384, 2)).cuda())
for _ in range(2):
    model(torch.randn(int(sys.argv[1]), 4).cuda()).square().mean().backward()
