"""Sensor classifier that appends a learned summary token."""

import torch
import torch.nn.functional as F
from torch import nn


class Summariser(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows
        self.token = nn.Parameter(torch.randn(1, 1, 4))
        self.gru = nn.GRU(4, 7, batch_first=True)
        self.out = nn.Linear(7, 3)

    def forward(self, readings):
        token = self.token.repeat(self.rows, 1, 1)
        states, _ = self.gru(torch.cat([readings, token], 1))
        return self.out(states[:, -1])


def model():
    return Summariser(rows=10)


def batches():
    return [(torch.randn(10, 6, 4), torch.randint(3, (10,))) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
