"""parameters() is empty inside a replica, so the penalty is silently zero. No other file can import the class."""

import torch
import torch.nn.functional as F
from torch import nn


def build(decay):
    class Penalised(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(6, 1)

        def forward(self, features, targets):
            penalty = sum(parameter.square().sum() for parameter in self.parameters())
            return F.mse_loss(self.linear(features), targets, reduction="none") + decay * penalty

    return Penalised()


torch.manual_seed(0)
model = nn.DataParallel(build(decay=0.1).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.randn(8, 6).cuda(), torch.randn(8, 1).cuda()).mean().backward()
    optimizer.step()
