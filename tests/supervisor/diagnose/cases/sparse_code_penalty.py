"""Autoencoder that leaves its sparsity penalty in an attribute."""

import torch
import torch.nn.functional as F
from torch import nn


class SparseCoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(5, 9)
        self.decode = nn.Linear(9, 5)
        self.penalty = 0.0

    def forward(self, x):
        code = self.encode(x).sigmoid()
        self.penalty = code.mean()
        return self.decode(code)


def model():
    return SparseCoder()


def batches():
    return [torch.randn(6, 5) for _ in range(2)]


def step(model, batch, device):
    x = batch.to(device)
    error = F.mse_loss(model(x), x)
    return error + 0.5 * model.module.penalty
