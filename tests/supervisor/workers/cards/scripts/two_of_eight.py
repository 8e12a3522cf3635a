"""Trains on two named GPUs, four rows each."""

import torch
from torch import nn

net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)).cuda()
net = nn.DataParallel(net, device_ids=[0, 1])
optimiser = torch.optim.SGD(net.parameters(), 0.1)
for _ in range(4):
    optimiser.zero_grad()
    net(torch.randn(8, 4).cuda()).square().mean().backward()
    optimiser.step()
