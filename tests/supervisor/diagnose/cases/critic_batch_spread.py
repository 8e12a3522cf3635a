"""Critic with a minibatch standard-deviation feature."""

import torch
import torch.nn.functional as F
from torch import nn


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(5, 7)
        self.out = nn.Linear(8, 1)

    def forward(self, x):
        features = self.body(x).tanh()
        spread = (features.var(0, unbiased=False) + 1e-4).sqrt().mean()
        return self.out(torch.cat([features, spread.expand(len(x), 1)], 1))


def model():
    return Critic()


def batches():
    return [torch.randn(8, 5) for _ in range(2)]


def step(model, batch, device):
    return F.softplus(-model(batch.to(device))).mean()
