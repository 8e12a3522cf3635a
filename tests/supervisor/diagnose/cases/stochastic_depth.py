"""Residual perceptron with a per-row drop of its branch."""

import torch
import torch.nn.functional as F
from torch import nn


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(nn.Linear(5, 9), nn.GELU(), nn.Linear(9, 5))
        self.out = nn.Linear(5, 3)

    def forward(self, x):
        keep = x.new_empty(len(x), 1).bernoulli_(0.8) / 0.8
        return self.out(x + keep * self.branch(x))


def model():
    return Residual()


def batches():
    return [(torch.randn(8, 5), torch.randint(3, (8,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
