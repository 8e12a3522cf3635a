"""Rainfall forecaster that builds its state beside its first weight."""

import torch
import torch.nn.functional as F
from torch import nn


class Rainfall(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 7, batch_first=True)
        self.out = nn.Linear(7, 1)

    def blank_state(self, rows):
        return next(self.parameters()).new_zeros(1, rows, 7)

    def forward(self, days):
        _, last = self.gru(days, self.blank_state(len(days)))
        return self.out(last[0])


def model():
    return Rainfall()


def batches():
    return [(torch.randn(6, 8, 3), torch.rand(6, 1)) for _ in range(2)]


def step(model, batch, device):
    return F.mse_loss(model(batch[0].to(device)), batch[1].to(device))
