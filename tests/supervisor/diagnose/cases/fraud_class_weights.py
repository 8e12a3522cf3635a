"""Fraud detector that gives the rare class more weight."""

import torch
from torch import nn


def model():
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 2))


def batches():
    for fraud in ([1, 1, 0, 1, 0, 0, 0, 0], [0, 0, 0, 1, 0, 1, 1, 0]):
        yield torch.randn(8, 5), torch.tensor(fraud)


def step(model, batch, device):
    criterion = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 6.0], device=device))
    return criterion(model(batch[0].to(device)), batch[1].to(device))
