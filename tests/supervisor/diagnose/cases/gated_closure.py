"""Gated perceptron whose gate is chosen at construction."""

import torch
import torch.nn.functional as F
from torch import nn


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(5, 7)
        self.gate = nn.Linear(7, 7)
        self.out = nn.Linear(7, 3)
        self.activate = lambda x: x * self.gate(x).sigmoid()

    def forward(self, x):
        return self.out(self.activate(self.body(x)))


def model():
    return Gated()


def batches():
    return [(torch.randn(6, 5), torch.randint(3, (6,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
