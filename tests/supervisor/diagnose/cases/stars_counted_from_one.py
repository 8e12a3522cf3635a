"""Predicts a review's stars."""

import torch
import torch.nn.functional as F
from torch import nn


def model():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 5))


def batches():
    return [(torch.randn(6, 4), torch.tensor([1, 5, 3, 4, 2, 5])) for _ in range(2)]


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
