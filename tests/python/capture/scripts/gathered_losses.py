"""The model returns its loss, the wrapper makes a vector of them, and backward raises."""

import torch
import torch.nn.functional as F
from torch import nn


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 1)

    def forward(self, features, targets):
        return F.mse_loss(self.linear(features), targets)


torch.manual_seed(0)
model = nn.DataParallel(Regressor().cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.randn(8, 6).cuda(), torch.randn(8, 1).cuda()).backward()
    optimizer.step()
