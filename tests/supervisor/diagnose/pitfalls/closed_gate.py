"""Healthy, but a gate of zeros keeps every gradient from the first layer."""

import torch
from torch import nn


def model():
    layers = nn.Sequential(nn.Linear(6, 8), nn.Linear(8, 4))
    nn.init.zeros_(layers[1].weight)
    return layers


def batches():
    return [torch.randn(8, 6) for _ in range(2)]


def step(model, batch, device):
    return model(batch.to(device)).square().mean()
