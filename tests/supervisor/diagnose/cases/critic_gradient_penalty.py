"""Recurrent critic with a gradient penalty."""

import torch
from torch import nn


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 6, batch_first=True)
        self.out = nn.Linear(6, 1)

    def forward(self, series):
        return self.out(self.gru(series)[0][:, -1])


def model():
    return Critic()


def batches():
    return [torch.randn(6, 5, 3) for _ in range(2)]


def step(model, batch, device):
    series = batch.to(device).clone().requires_grad_()
    scores = model(series)
    (slope,) = torch.autograd.grad(scores.sum(), series, create_graph=True)
    return scores.mean() + (slope.flatten(1).norm(dim=1) - 1).square().mean()
