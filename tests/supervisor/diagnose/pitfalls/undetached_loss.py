"""Healthy: the step runs backward itself, on a scaled loss, and returns the loss as it is."""

import torch
from torch import nn


def model():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 4))


def batches():
    return [torch.randn(8, 6) for _ in range(2)]


def step(model, batch, device):
    loss = model(batch.to(device)).square().mean()
    (loss / 4).backward()
    return loss
