"""Exponential survival model with a likelihood method."""

import torch
from torch import nn


class Survival(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, x):
        return self.net(x)[:, 0]

    def likelihood(self, x, years):
        log_rate = self(x)
        return log_rate - log_rate.exp() * years


def model():
    return Survival()


def batches():
    return [(torch.randn(6, 5), torch.rand(6)) for _ in range(2)]


def step(model, batch, device):
    inner = getattr(model, "module", model)
    return -inner.likelihood(batch[0].to(device), batch[1].to(device)).mean()
