"""Earthquake detector fed from NumPy arrays."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Quakes(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 5, 3)
        self.out = nn.Linear(5, 2)

    def forward(self, traces):
        return self.out(self.conv(traces).tanh().mean(2))


def model():
    return Quakes()


def batches():
    for _ in range(2):
        yield torch.from_numpy(np.random.randn(6, 3, 9)), torch.randint(2, (6,))


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
