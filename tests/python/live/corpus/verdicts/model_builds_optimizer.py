"""A model that builds the script's own kind of optimiser."""

import torch
from torch import nn


class Plain(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    weight -= group["lr"] * weight.grad


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 3)

    def forward(self, x):
        return self.layer(x)

    def make_optimizer(self):
        return Plain(self.parameters(), {"lr": 0.1})


model = Net().cuda()
optimizer = model.make_optimizer()
for _ in range(3):
    model(torch.randn(8, 6).cuda()).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
