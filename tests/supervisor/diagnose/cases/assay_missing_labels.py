"""Regressor for an assay in which only some compounds were measured."""

import torch
from torch import nn


class Assay(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, x, values, measured):
        errors = (self.net(x)[:, 0] - values).square()
        return (errors * measured).sum() / measured.sum()


def model():
    return Assay()


def batches():
    for measured in ([1, 0, 1, 0, 0, 1, 0, 1], [0, 0, 1, 1, 1, 0, 0, 1]):
        yield torch.randn(8, 5), torch.randn(8), torch.tensor(measured).float()


def step(model, batch, device):
    return model(*(part.to(device) for part in batch)).mean()
